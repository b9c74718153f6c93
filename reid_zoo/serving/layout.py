"""Exports on disk: BASE/NAME/VERSION/, and what a version holds besides the SavedModel."""

import json
import re
from pathlib import Path
from typing import Any

from reid_zoo.errors import ReidError

FORMAT = 1
NAME = re.compile(r"\w[\w.-]*")

# TensorFlow Serving reads the first of these and ignores the others.
WARMUP = "assets.extra/tf_serving_warmup_requests"
MODEL = "assets.extra/model"
MANIFEST = "assets.extra/manifest.json"


def list_versions(folder: Path) -> dict[int, Path]:
    """A model's versions, newest first."""
    numbered = {int(path.name): path for path in folder.glob("[0-9]*") if path.name.isdecimal()}
    return dict(sorted(numbered.items(), reverse=True))


def file_sizes(version: Path) -> dict[str, int]:
    """Measure every file below a version, by its relative path."""
    files = sorted(path for path in version.rglob("*") if path.is_file())
    return {path.relative_to(version).as_posix(): path.stat().st_size for path in files}


def write_manifest(version: Path, fingerprint: str, signature_defs: dict[str, Any]) -> None:
    """Record a version's files and signatures. It comes last, since it vouches for the rest."""
    manifest = {"format": FORMAT, "fingerprint": fingerprint, "files": file_sizes(version)}
    (version / MANIFEST).write_text(json.dumps({**manifest, "signature_def": signature_defs}))


def read_manifest(version: Path) -> dict[str, Any]:
    """The manifest of a version that is whole. TensorFlow itself would load one that lacks its weights."""
    try:
        manifest: dict[str, Any] = json.loads((version / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise ReidError(f"{version} has export format {manifest['format']}; upgrade reid_zoo")
        wanting = manifest["files"].items() - file_sizes(version).items()
    except (OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise ReidError(
            f"{version} is incomplete or not from reid-zoo export: cannot read {MANIFEST}"
        ) from error
    if wanting:
        raise ReidError(f"{version} is incomplete: {min(wanting)[0]} is missing or has another size")
    return manifest
