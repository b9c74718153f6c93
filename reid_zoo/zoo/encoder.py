"""A trained model, ready to turn images into codes."""

import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_zoo.codes import Embeddings, normalize
from reid_zoo.data.images import ImageSource
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.files import StrPath, require_unused, staged
from reid_zoo.zoo import storage
from reid_zoo.zoo.engines import Engine, open_engine
from reid_zoo.zoo.interface import ImageEncoder
from reid_zoo.zoo.site import OFFSETS, SCALES, SiteCorrection

if TYPE_CHECKING:
    import keras


class Encoder(ImageEncoder):
    """Immutable, and safe to share between threads. Get one from `load` or `from_keras`."""

    def __init__(self, files: Mapping[str, bytes], origin: str = "the model") -> None:
        self._config, self._card = storage.read_header(files, origin)
        self._files = {name: files[name] for name in storage.FILES}
        self._engine: Engine | None = None
        self._engine_lock = threading.Lock()

    @classmethod
    def from_keras(
        cls,
        network: "keras.Model",
        card: Mapping[str, Any] | None = None,
        int8: bool = False,
        site: SiteCorrection | None = None,
    ) -> "Encoder":
        """A snapshot of a network from uint8 RGB [N, H, W, 3] to [N, bits], whose signs are the code."""
        from reid_zoo.models.features import feature_names
        from reid_zoo.zoo.graph import describe_network

        inputs, outputs = (list(getattr(network, side, None) or ()) for side in ("inputs", "outputs"))
        if len(inputs) != 1 or inputs[0].shape[3:] != (3,) or None in inputs[0].shape[1:]:
            raise ReidError("the network must be a functional model with one input of fixed shape (H, W, 3)")
        if len(outputs) != 1 or len(outputs[0].shape) != 2 or outputs[0].shape[1] % 8:
            raise ReidError("the network must have one output of shape (bits,), with bits a multiple of 8")
        graph, arrays = describe_network(network)
        config = {"input_size": inputs[0].shape[1:3], "bits": outputs[0].shape[1], "network": graph}
        config["features"] = feature_names(network)
        if site is not None:
            config["cameras"] = site.cameras
            arrays |= {OFFSETS: site.offsets.astype("float32"), SCALES: site.scales.astype("float32")}
        card = {"name": network.name, **(card or {})}
        return cls(storage.pack(config, storage.quantize(arrays) if int8 else arrays, card))

    @property
    def name(self) -> str:
        return str(self._card["name"])

    @property
    def bits(self) -> int:
        return int(self._config["bits"])

    @property
    def fingerprint(self) -> str:
        return str(self._card["fingerprint"])

    @property
    def card(self) -> dict[str, Any]:
        """Recipe, data, scores and limits. It is a copy; `with_card` makes a model with another."""
        return copy.deepcopy(self._card)

    @property
    def input_size(self) -> tuple[int, int]:
        height, width = self._config["input_size"]
        return height, width

    @property
    def cameras(self) -> tuple[str, ...]:
        """The cameras that have a correction of their own."""
        return tuple(self._config.get("cameras", ()))

    @cached_property
    def site(self) -> SiteCorrection | None:
        if "cameras" not in self._config:
            return None
        arrays = storage.read_arrays(self._files)
        return SiteCorrection(self.cameras, arrays[OFFSETS], arrays[SCALES])

    def embed_each(
        self, sources: Sequence[ImageSource], cameras: Sequence[str | None]
    ) -> Iterator[Embeddings | ImageError]:
        if not sources:
            return
        with self._engine_lock:
            engine = self._engine = self._engine or open_engine(self)
        for output, camera in zip(engine.run(sources), cameras, strict=True):
            yield output if isinstance(output, ImageError) else self.embedding_of(output, camera)

    def embedding_of(self, output: Embeddings, camera: str | None) -> Embeddings:
        """From the network's output for one image."""
        return normalize(self.site.apply(output, camera) if self.site else output)

    def to_keras(self) -> "keras.Model":
        """A fresh functional model, uint8 RGB in. It leaves out `site`, which applies to its output."""
        from reid_zoo.models.features import name_features
        from reid_zoo.zoo.graph import build_network, format1_features

        arrays = storage.read_arrays(self._files)
        network = build_network(
            self._config["network"], {k: arrays[k] for k in arrays.keys() - {OFFSETS, SCALES}}
        )
        features = self._config["features"] if "features" in self._config else format1_features(network)
        return name_features(network, **features)

    def with_card(self, **entries: Any) -> "Encoder":
        """The same model, with the same fingerprint, and these entries added to its card."""
        card = {**self._card, **entries, "fingerprint": self.fingerprint}
        return Encoder({**self._files, storage.CARD: storage.pack_card(card)})

    def files(self) -> dict[str, bytes]:
        return dict(self._files)

    def save(self, folder: StrPath) -> None:
        """Write a folder that `load` reads. It appears whole, and never replaces another model."""
        require_unused(Path(folder))
        with staged(folder) as staging:
            staging.mkdir()
            for name, content in self._files.items():
                (staging / name).write_bytes(content)

    def __repr__(self) -> str:
        return f"Encoder({self.name!r}, bits={self.bits}, fingerprint={self.fingerprint[:12]!r})"
