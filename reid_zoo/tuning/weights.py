"""Searching DFBP's alpha, eta and phi. No trained weight depends on them, so images are encoded once."""

from collections.abc import Sequence

import keras
import keras_tuner
import numpy as np

from reid_zoo.codes import binarize
from reid_zoo.data.records import Records, cameras_of, people_of, sources_of
from reid_zoo.evaluation.metrics import score_mixed
from reid_zoo.evaluation.significance import Outcomes
from reid_zoo.models.dfbp import PAPER_ALPHA, fusion_weights, set_fusion_weights, unfused_features
from reid_zoo.tuning.search import CURRENT, PAPER, Problem, Values
from reid_zoo.zoo.dfbp_features import DfbpFeatures
from reid_zoo.zoo.encoder import Encoder

_LEAST = 1e-6  # keeps alpha from being all zero


def weights_problem(model: Encoder, records: Records) -> Problem:
    """Trials run the network's own last layers, so they score the code that the result will give."""
    network = model.to_keras()
    current = fusion_weights(network)
    count = len(current[0])
    space = keras_tuner.HyperParameters()
    for k in range(count):
        space.Float(f"alpha{k + 1}", _LEAST, 1.0)
    space.Float("parts_share", 0.0, 1.0)  # codes depend only on the ratio of eta to phi

    alpha = PAPER_ALPHA if count == len(PAPER_ALPHA) else [1.0] * count
    starts = {
        PAPER: _values(alpha, 1, 1),
        CURRENT: _values(*current),
        "equal alpha": _values([1.0] * count, 1, 1),
        "body only": _values(alpha, 0, 1),
        "parts only": _values(alpha, 1, 0),
    }
    if _settings(starts[CURRENT]) == _settings(starts[PAPER]):
        del starts[CURRENT]
    subregions, body = unfused_features(network)
    last_layers, cameras = keras.Model([*subregions, body], network.outputs[0]), cameras_of(records)
    (found,) = DfbpFeatures.of_each(network, [sources_of(records)])
    features = [keras.ops.array(x) for x in (*found.subregions.swapaxes(0, 1), found.body)]

    def run(settings: Values) -> Outcomes:
        set_fusion_weights(network, **settings)
        outputs = keras.ops.convert_to_numpy(last_layers(features, training=False))
        if model.site:
            outputs = np.stack(list(map(model.site.apply, outputs, cameras)))
        return score_mixed(binarize(outputs), people_of(records), cameras).outcomes

    return Problem(space, starts, _settings, run, records, random_trials=25)


def _values(alpha: Sequence[float], eta: float, phi: float) -> Values:
    shares = {f"alpha{k}": max(value / max(alpha), _LEAST) for k, value in enumerate(alpha, 1)}
    return {**shares, "parts_share": eta / (eta + phi)}


def _settings(values: Values) -> Values:
    """Alpha sums to 1, and eta and phi to 2, as the paper's do."""
    alpha = np.array([values[f"alpha{k}"] for k in range(1, len(values))])
    thousandths = np.diff(np.rint(1000 * alpha.cumsum() / alpha.sum()), prepend=0)
    eta = round(2 * values["parts_share"], 3)
    return {"alpha": (thousandths / 1000).tolist(), "eta": eta, "phi": round(2 - eta, 3)}
