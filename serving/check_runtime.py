"""Replays an export's warm-up requests on another TensorFlow, and compares with the recorded answers.

Run it in an environment that has the server's versions of tensorflow and tensorflow-serving-api:

    python serving/check_runtime.py savedmodels/fusion/1
"""

import sys

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog


def agrees(name, actual, recorded):
    if name == "embedding":
        return np.allclose(actual, recorded, atol=1e-3)
    if name == "code_bytes":  # other kernels round differently, which flips a bit whose value is near zero
        ours, theirs = (np.frombuffer(b"".join(codes), np.uint8) for codes in (actual, recorded))
        return np.unpackbits(ours ^ theirs).mean() <= 0.005
    return np.array_equal(actual, recorded)


def check(version):
    """Whether each signature answers as it did at export."""
    warmup = tf.data.TFRecordDataset(f"{version}/assets.extra/tf_serving_warmup_requests")
    logs = [PredictionLog.FromString(record).predict_log for record in warmup.as_numpy_iterator()]
    verdicts = {}
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], version).signature_def
        for log in logs:
            name = log.request.model_spec.signature_name
            inputs, outputs = signatures[name].inputs, signatures[name].outputs
            feeds = {inputs[key].name: tf.make_ndarray(value) for key, value in log.request.inputs.items()}
            actual = session.run({key: tensor.name for key, tensor in outputs.items()}, feeds)
            verdicts[name] = all(
                agrees(key, actual[key], tf.make_ndarray(log.response.outputs[key])) for key in actual
            )
    return verdicts


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    verdicts = check(sys.argv[1])
    for name, verdict in verdicts.items():
        print(f"{name} {'agrees' if verdict else 'DIFFERS'} on TensorFlow {tf.__version__}")
    sys.exit(not verdicts or not all(verdicts.values()))
