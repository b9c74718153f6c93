"""Files from the Hugging Face hub. HF_ENDPOINT selects a mirror, HF_HUB_OFFLINE=1 the local cache."""

import os
from pathlib import Path
from typing import Any

from reid_zoo.errors import ReidError, first_line


def download(repository: str, filename: str) -> Path:
    """One file of "owner/repo" or "owner/repo@revision", kept in the hub's own cache."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    name, _, revision = repository.partition("@")
    file: dict[str, Any] = {"repo_id": name, "filename": filename, "revision": revision or None}
    try:
        if not huggingface_hub.try_to_load_from_cache(**file):
            # With no network, the download itself would print warnings and retry for half a minute.
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(**file))
        return Path(huggingface_hub.hf_hub_download(**file))
    except Exception as error:  # the hub raises its own, its HTTP client's and the system's errors
        raise ReidError(
            f"cannot download {filename} of {repository}; check the name and the network, "
            f"or set HF_ENDPOINT to a mirror ({first_line(error)})"
        ) from error
