"""Running an export as TensorFlow Serving does: through a session, on the graph as it was saved.

`tf.saved_model.load` is no substitute. It runs exports whose variables the server cannot find.
"""

import logging
import re
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from reid_zoo.errors import ReidError
from reid_zoo.serving.large_images import is_large, large_image_thread
from reid_zoo.serving.signatures import Tensors

_NEED_PYTHON_OR_XLA = {"PyFunc", "PyFuncStateless", "EagerPyFunc", "XlaCallModule"}
_CAUSE = re.compile(r"^(?:assertion failed: \[(.*)\]|(.*))\n\s*\[\[", re.MULTILINE)


def _is_no_loader_notice(record: logging.LogRecord) -> bool:
    """TensorFlow calls the only loader that works like the server's deprecated."""
    return "saved_model.loader_impl" not in record.getMessage()


tf.get_logger().addFilter(_is_no_loader_notice)


class SessionRunner:
    """A `Runner` that executes the SavedModel's own graph, and so needs TensorFlow."""

    def __init__(self, version: Path, use_gpu: bool = True) -> None:
        config = tf.compat.v1.ConfigProto(
            allow_soft_placement=True, device_count=None if use_gpu else {"GPU": 0}
        )
        config.gpu_options.allow_growth = True
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with self._session.graph.as_default():
            self._signatures = tf.compat.v1.saved_model.load(
                self._session, ["serve"], str(version)
            ).signature_def

    def run(self, signature: str, inputs: Tensors) -> Tensors:
        if sum(map(is_large, inputs.get("image_bytes", ()))):
            return large_image_thread.submit(self._run, signature, inputs).result()
        return self._run(signature, inputs)

    def _run(self, signature: str, inputs: Tensors) -> Tensors:
        definition = self._signatures[signature]
        feeds = {tensor.name: inputs[name] for name, tensor in definition.inputs.items()}
        try:
            return dict(self._session.run({name: t.name for name, t in definition.outputs.items()}, feeds))
        except tf.errors.InvalidArgumentError as error:
            cause = _CAUSE.search(error.message)  # the rest is a Python traceback, with paths
            raise ReidError(
                (cause[1] or cause[2]) if cause else "the model cannot read this input"
            ) from error

    def signature_defs(self) -> dict[str, Any]:
        """As the metadata API gives them."""
        options = {"always_print_fields_with_no_presence": True, "preserving_proto_field_name": True}
        return {name: MessageToDict(self._signatures[name], **options) for name in sorted(self._signatures)}


def unservable_ops(version: Path) -> set[str]:
    """What a stock server cannot run, although a session in Python can."""
    graph = SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    compiled = any("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b for node in nodes)
    return {node.op for node in nodes} & _NEED_PYTHON_OR_XLA | ({"XLA"} if compiled else set())
