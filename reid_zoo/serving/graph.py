"""A model's signatures as TensorFlow functions, from image files to packed codes."""

from functools import partial
from pathlib import Path

import keras
import tensorflow as tf

from reid_zoo.errors import ReidError
from reid_zoo.serving.decoding import decode_images
from reid_zoo.serving.headers import Tensor
from reid_zoo.serving.signatures import SIGNATURES, Signature
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.graph import float32_network

# `camera_name` for RE2, which has no look-around.
_NUMBERED_CAMERA = r"^(?i:(?:c|cam(?:era)?[ _-]?)0*(\d{1,4})(?:s\d+)?|0*(\d{1,4}))$"


def write_saved_model(model: Encoder, folder: Path) -> None:
    """Trace every signature of a model, and write them as a SavedModel in float32."""
    network = _float32_network(model)
    pixels = tf.TensorSpec((None, *model.input_size, 3), tf.uint8, "pixels")
    # Traced once each, and shared by all signatures.
    decode = tf.function(partial(decode_images, size=model.input_size), autograph=False)
    infer = tf.function(lambda batch: network(batch, training=False), [pixels], autograph=False)

    def answer(signature: Signature, *tensors: Tensor) -> dict[str, Tensor]:
        inputs = dict(zip(signature.inputs, tensors, strict=True))
        results = {"fingerprint": tf.fill(tf.shape(tensors[0])[:1], model.fingerprint)}
        if "probe" not in inputs:
            batch = inputs["pixels"] if "pixels" in inputs else decode(inputs["image_bytes"])
            # The server does not compare a request's shape with the signature's.
            output = infer(tf.ensure_shape(batch, pixels.shape))
            output = _correct(model, tf.ensure_shape(output, (None, model.bits)), inputs.get("camera"))
            results |= {
                "embedding": tf.math.l2_normalize(output, -1, 1e-24),
                "code_bytes": pack_bits(output > 0),
            }
        return {name: results[name] for name in signature.outputs}

    archive = keras.export.ExportArchive()
    archive.track(network)
    archive.track(_WeightsCheck([weight.value for weight in network.weights]))
    for name, signature in SIGNATURES.items():
        specs = [
            pixels if key == "pixels" else tf.TensorSpec((None,), tf.string, key) for key in signature.inputs
        ]
        archive.add_endpoint(name, partial(answer, signature), specs)
    archive.write_out(str(folder), verbose=False)


class _WeightsCheck(tf.saved_model.experimental.TrackableResource):
    """Fails the load of a version that lacks its weights, so that the server keeps the one it has.

    TensorFlow Serving skips a missing `variables` folder without complaint, but it does initialise resources.
    """

    def __init__(self, weights: list[tf.Variable]) -> None:
        super().__init__()
        self.weights = weights[:1]

    def _create_resource(self) -> Tensor:
        return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=(), shared_name="weights_check")

    def _initialize(self) -> None:
        for weight in self.weights:
            restored = tf.raw_ops.VarIsInitializedOp(resource=weight.handle)
            tf.debugging.Assert(restored, ["this version is incomplete: its variables folder is missing"])


def _float32_network(model: Encoder) -> keras.Model:
    if keras.backend.backend() != "tensorflow":
        raise ReidError("a SavedModel needs Keras's TensorFlow backend; set KERAS_BACKEND=tensorflow")
    return float32_network(model.stored, rounded=True)


def _correct(model: Encoder, output: Tensor, cameras: Tensor | None) -> Tensor:
    """`SiteCorrection.apply`. Without `cameras`, every image gets the site's average."""
    site = model.site
    if site is None:
        return output
    rows = 0
    if cameras is not None and site.cameras:
        known = tf.equal(camera_names(cameras)[:, None], list(site.cameras))
        rows = tf.reduce_max(tf.where(known, tf.range(1, len(site.cameras) + 1), 0), axis=1)
    return (output - tf.gather(site.offsets, rows)) * tf.gather(site.scales, rows)


def camera_names(labels: Tensor) -> Tensor:
    """Do to a tensor of strings what `camera_name` does to one."""
    return tf.strings.regex_replace(tf.strings.strip(labels), _NUMBERED_CAMERA, r"c\1\2")


def pack_bits(bits: Tensor) -> Tensor:
    """Booleans [N, 8k] as strings [N] of k bytes, in numpy.packbits order."""
    octets = tf.reshape(tf.cast(bits, tf.int32), (-1, bits.shape[1] // 8, 8))
    values = tf.reduce_sum(octets * [128, 64, 32, 16, 8, 4, 2, 1], axis=-1)
    return tf.strings.reduce_join(tf.gather([bytes([value]) for value in range(256)], values), axis=-1)
