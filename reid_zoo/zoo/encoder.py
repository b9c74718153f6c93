"""A trained model, ready to turn images into codes."""

import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reid_zoo.codes import Embeddings, normalize
from reid_zoo.data.images import Images, ImageSource
from reid_zoo.errors import ImageError, ReidError
from reid_zoo.files import StrPath, require_unused, staged
from reid_zoo.zoo import storage
from reid_zoo.zoo.engines import Engine, Output, open_engine
from reid_zoo.zoo.interface import ImageEncoder
from reid_zoo.zoo.site import OFFSETS, SCALES, SiteCorrection

if TYPE_CHECKING:
    import keras


class Encoder(ImageEncoder):
    """A trained model that runs on this machine. It is immutable, and threads may share it.

    Get one from `load` or `from_keras`. Its methods `encode` and `embed` are those of `ImageEncoder`.

    Args:
        files: The content of a saved model's files, by name.
        origin: What error messages call them.

    Raises:
        ReidError: If the files are damaged, or from a later version.

    Example:
        >>> model = reid_zoo.load("fusion")
        >>> codes = model.encode("crops")
    """

    def __init__(self, files: Mapping[str, bytes], origin: str = "the model") -> None:
        self.stored = storage.StoredModel(files, origin)
        self.engine_name: str | None = None
        self._engine: Engine | None = None
        self._engine_lock = threading.Lock()

    @classmethod
    def from_keras(
        cls,
        network: "keras.Model",
        card: Mapping[str, Any] | None = None,
        int8: bool = False,
        site: SiteCorrection | None = None,
        images: Images | None = None,
    ) -> "Encoder":
        """Take a snapshot of a network.

        Args:
            network: A functional model from uint8 RGB [N, H, W, 3] to [N, bits], whose signs are the code.
            card: What people should know about it. Its `name` defaults to the network's.
            int8: Whether to store large kernels in int8, at a quarter of the size.
            site: Corrections for cameras, to apply to the network's output.
            images: A few typical crops, on which a transformer's input scales are measured. Without them, a
                network from `to_keras` keeps its model's scales, and any other is measured on drawn people.

        Returns:
            A model that no later change to the network affects.

        Raises:
            ReidError: If the network has another shape, or a layer that could run foreign code.

        Example:
            >>> reid_zoo.Encoder.from_keras(network).save("runs/mine")
        """
        from reid_zoo.models.features import feature_names
        from reid_zoo.zoo.graph import describe_network
        from reid_zoo.zoo.smoothing import measure_input_scales

        inputs, outputs = (list(getattr(network, side, None) or ()) for side in ("inputs", "outputs"))
        if len(inputs) != 1 or inputs[0].shape[3:] != (3,) or None in inputs[0].shape[1:]:
            raise ReidError("the network must be a functional model with one input of fixed shape (H, W, 3)")
        if len(outputs) != 1 or len(outputs[0].shape) != 2 or outputs[0].shape[1] % 8:
            raise ReidError("the network must have one output of shape (bits,), with bits a multiple of 8")
        graph, arrays = describe_network(network)
        config = {"input_size": inputs[0].shape[1:3], "bits": outputs[0].shape[1], "network": graph}
        config["features"] = feature_names(network)
        weights = {name: x for name, x in arrays.items() if not name.endswith(storage.INPUT_SCALE)}
        if images is not None or len(weights) == len(arrays):
            arrays = weights | measure_input_scales(graph, weights, config["input_size"], images)
        card = {"name": network.name, **(card or {})}
        return cls(_pack(config, storage.quantize(arrays) if int8 else arrays, card, site))

    @property
    def name(self) -> str:
        """The name on the model's card."""
        return self.stored.name

    @property
    def bits(self) -> int:
        """The length of the full code, which is also that of an embedding."""
        return self.stored.bits

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the config and the weights. Codes can be compared only where it is equal."""
        return self.stored.fingerprint

    @property
    def card(self) -> dict[str, Any]:
        """Recipe, data, scores and limits. It is a copy; `with_card` makes a model with another."""
        return copy.deepcopy(self.stored.card)

    @property
    def input_size(self) -> tuple[int, int]:
        """The height and width to which images are resized."""
        return self.stored.input_size

    @property
    def cameras(self) -> tuple[str, ...]:
        """The cameras that have a correction of their own."""
        return self.stored.cameras or ()

    @property
    def is_imported(self) -> bool:
        """Whether it wraps an ONNX file, and so has no Keras network."""
        return self.stored.is_imported

    @cached_property
    def site(self) -> SiteCorrection | None:
        """The corrections of a model that was adapted to a site."""
        if self.stored.cameras is None:
            return None
        arrays = self.stored.stored_arrays()
        return SiteCorrection(self.cameras, arrays[OFFSETS], arrays[SCALES])

    def embed_each(
        self, sources: Sequence[ImageSource], cameras: Sequence[str | None]
    ) -> Iterator[Embeddings | ImageError]:
        """Embed images on this machine, with each camera's correction, without stopping at an unreadable one.

        Args:
            sources: Paths, encoded bytes, PIL images or uint8 RGB arrays.
            cameras: The camera of each, or None.

        Yields:
            In order, each image's embedding as float32 [bits] of unit length, or the reason why it has none.
        """
        for output, camera in zip(self.outputs(sources), cameras, strict=True):
            yield output if isinstance(output, ImageError) else self.embedding_of(output, camera)

    def embedding_of(self, output: Embeddings, camera: str | None) -> Embeddings:
        """Correct the network's output for its camera, and scale it to unit length.

        Args:
            output: One of `outputs`.
            camera: What took the image, or None.

        Returns:
            The embedding, as float32 [bits].
        """
        return normalize(self.site.apply(output, camera) if self.site else output)

    def outputs(self, sources: Sequence[ImageSource]) -> Iterator[Output]:
        """Run only the network, without the corrections in `site`.

        Args:
            sources: Paths, encoded bytes, PIL images or uint8 RGB arrays.

        Yields:
            In order, each image's output as float32 [bits], or the reason why it has none.
        """
        if not sources:
            return
        with self._engine_lock:
            engine = self._engine = self._engine or open_engine(self.stored, self.engine_name)
        yield from engine.run(sources)

    def to_keras(self) -> "keras.Model":
        """Build the network in Keras, to inspect, change or train it.

        Returns:
            A fresh functional model that takes uint8 RGB. It leaves out `site`, which applies to its output.

        Raises:
            ReidError: If the model was imported from ONNX.
        """
        if self.stored.is_imported:
            raise ReidError(
                f"{self.name} was imported from ONNX, so it has no Keras network to train or change; "
                "train it where it came from, and import it again"
            )
        from reid_zoo.models.features import name_features
        from reid_zoo.zoo.graph import build_network

        config = self.stored.config
        return name_features(
            build_network(config["network"], self.stored.network_arrays()), **config["features"]
        )

    def on_cpu(self) -> "Encoder":
        """Choose the int8 engine, whatever GPU there is and whatever `REID_ZOO_ENGINE` says.

        Returns:
            The same model, with the same fingerprint.
        """
        model = Encoder(self.stored.files)
        model.engine_name = "litert"
        return model

    def with_site(self, site: SiteCorrection | None, card: Mapping[str, Any]) -> "Encoder":
        """Replace the corrections for cameras.

        Args:
            site: The new corrections, or None for none.
            card: The new card. Its `name` defaults to this model's.

        Returns:
            A model with the same network and a new fingerprint.
        """
        config = {key: value for key, value in self.stored.config.items() if key != "cameras"}
        arrays = {key: x for key, x in self.stored.stored_arrays().items() if key not in (OFFSETS, SCALES)}
        return Encoder(_pack(config, arrays, {"name": self.name, **card}, site))

    def with_card(self, **entries: Any) -> "Encoder":
        """Add entries to the card, or replace them.

        Args:
            **entries: Values that JSON can hold, such as `calibration=calibration.to_dict()`.

        Returns:
            The same model, with the same fingerprint and the new card.
        """
        card = {**self.stored.card, **entries, "fingerprint": self.fingerprint}
        return Encoder({**self.stored.files, storage.CARD: storage.pack_card(card)})

    def files(self) -> dict[str, bytes]:
        """Get the saved model without writing it.

        Returns:
            What `save` writes, by file name.
        """
        return dict(self.stored.files)

    def save(self, folder: StrPath) -> None:
        """Write a folder that `load` reads. It appears whole, and never replaces another model.

        Args:
            folder: A new or empty folder.

        Raises:
            ReidError: If the folder holds something.
        """
        require_unused(Path(folder))
        with staged(folder) as staging:
            staging.mkdir()
            for name, content in self.stored.files.items():
                (staging / name).write_bytes(content)

    def _check(self, embedding: Embeddings) -> None:
        """A saved model is not examined, since it may be a snapshot from any stage of training."""

    def __repr__(self) -> str:
        return f"Encoder({self.name!r}, bits={self.bits}, fingerprint={self.fingerprint[:12]!r})"


def _pack(
    config: dict[str, Any], arrays: storage.Arrays, card: dict[str, Any], site: SiteCorrection | None
) -> dict[str, bytes]:
    if site is not None:
        config = {**config, "cameras": site.cameras}
        arrays = {**arrays, OFFSETS: site.offsets.astype("float32"), SCALES: site.scales.astype("float32")}
    return storage.pack(config, arrays, card)
