"""A model's scores at home and on unseen cameras, as its card records them.

    python benchmarks/scorecard.py MODEL --market MARKET --cuhk03 CUHK03 --pku PKU --ward WARD [--out FOLDER]

Each score equals that of `reid-zoo evaluate`, but every image is encoded only once. MODEL may also
be an ONNX file of a torchreid network, whose float features are then scored as they are.
"""

import argparse

import numpy as np
from timing import report

import reid_zoo
from reid_zoo.codes import normalize
from reid_zoo.data.images import read_image
from reid_zoo.data.layouts import open_dataset
from reid_zoo.evaluation.evaluate import evaluate
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.interface import ImageEncoder


class Remembering(Encoder):
    def __init__(self, files):
        super().__init__(files)
        self.known = {}

    def embed_each(self, sources, cameras):
        keys = list(zip(sources, cameras, strict=True))
        new = [key for key in dict.fromkeys(keys) if key not in self.known]
        fresh = super().embed_each([source for source, _ in new], [camera for _, camera in new])
        for key in keys:
            if key not in self.known:
                self.known[key] = next(fresh)
            yield self.known[key]


class Peer(ImageEncoder):
    name, bits, fingerprint = "peer", 512, "0" * 64

    def __init__(self, path):
        import onnxruntime

        self.session = onnxruntime.InferenceSession(path)

    def embed_each(self, sources, cameras):
        for source in sources:
            x = (read_image(source, (256, 128)) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
            inputs = {self.session.get_inputs()[0].name: x.transpose(2, 0, 1)[None].astype(np.float32)}
            yield normalize(self.session.run(None, inputs)[0][0])


def measure(model, market, cuhk03, pku, ward):
    scores = {}
    if market:
        data = open_dataset(market)
        scores["market1501"] = evaluate(model, data).scores
        scores["market1501_float"] = evaluate(model, data, use_float=True).scores
        for bits in (1024, 512, 256, 128, 64):
            scores[f"market1501_{bits}"] = evaluate(model, data, bits=bits).scores
    if cuhk03:
        scores["cuhk03_np"] = evaluate(model, cuhk03).scores
    for name, site in (("pku", pku), ("ward", ward)):
        if site:
            result = evaluate(model, site, use_float=isinstance(model, Peer))
            scores |= {f"{name}_across": result.across, f"{name}_mixed": result.scores}
    return {name: {"rank1": round(s.rank1, 2), "map": round(s.map, 2)} for name, s in scores.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("model", "--market", "--cuhk03", "--pku", "--ward", "--out"):
        parser.add_argument(argument)
    options = parser.parse_args()
    is_peer = options.model.endswith(".onnx")
    model = Peer(options.model) if is_peer else Remembering(reid_zoo.load(options.model).files())
    scores = measure(model, options.market, options.cuhk03, options.pku, options.ward)
    report(["data", "rank-1", "mAP"], [(name, *score.values()) for name, score in scores.items()])
    if options.out:
        model.with_card(scores=scores).save(options.out)


if __name__ == "__main__":
    main()
