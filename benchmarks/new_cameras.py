"""What `adapt` and `finetune` gain on people whom they never saw, and how long they take.

    python benchmarks/new_cameras.py methods|adapt|finetune MODEL DATA

Data with a split of its own is scored by it. Other data is halved by person, and scored mixed.
`methods` compares the ways to adapt, and touches no test split.
"""

import argparse
import logging
import time
from dataclasses import replace

import numpy as np
from timing import report

import reid_zoo
from reid_zoo.adaptation.adapt import BATCH_NORM_IMAGES, MAX_IMAGES
from reid_zoo.adaptation.site_data import pixels_of, spread, whole_people
from reid_zoo.adaptation.site_statistics import fit_offsets, fit_projection
from reid_zoo.codes import binarize
from reid_zoo.data.provenance import trained_people
from reid_zoo.data.records import Dataset, cameras_of, census, people_of, sources_of
from reid_zoo.data.splits import hold_out
from reid_zoo.evaluation import significance
from reid_zoo.evaluation.metrics import score_mixed


def gain(command, model, dataset, seed):
    if dataset.query:
        own, test = dataset.train, replace(dataset, train=())
    else:
        own, others = hold_out(dataset.train, 0.5, seed)
        test = Dataset(dataset.name, others)
    start = time.perf_counter()
    if command == "adapt":
        result = reid_zoo.adapt(model, sources_of(own), camera=cameras_of(own))
    else:
        own = whole_people(own, MAX_IMAGES, seed)
        result = reid_zoo.finetune(model, Dataset(dataset.name, own))
    print(f"{command} took {time.perf_counter() - start:.0f} s, given {census(own)}", flush=True)
    if command == "finetune":
        report(["its own held-out people", "rank-1", "mAP"], significance.table(result.card["finetuning"]))
    if result.fingerprint == model.fingerprint:
        print("The weights are unchanged, and so is every score.")
        return
    rows = []
    for name, each in {"before": model, "after": result}.items():
        scores = reid_zoo.evaluate(each, test).scores
        rows.append((name, f"{scores.rank1:.1f}", f"{scores.map:.1f}"))
    report([model.name, "rank-1", "mAP"], rows)


def methods(model, dataset, seed):
    from reid_zoo.training import inference

    seen = trained_people(model.card, dataset)
    unseen = [record for record in dataset.train if record.person not in seen]
    scored = whole_people(unseen if seen else hold_out(unseen, 0.5, seed)[1], 800, seed)
    people = set(people_of(scored))
    others = [record for record in dataset.train if record.person not in people]
    own = spread(whole_people(others, 1200, seed), MAX_IMAGES, lambda record: record.camera, seed)
    pixels, network = pixels_of(own + scored, model.input_size), model.to_keras()
    cameras, rows = cameras_of(own), []

    def add(name, outputs):
        scores = score_mixed(binarize(outputs), people_of(scored), cameras_of(scored))
        rows.append((name, f"{scores.rank1:.1f}", f"{scores.map:.1f}"))

    def less_offsets(fitted, outputs):
        return np.stack(list(map(fit_offsets(fitted, cameras).apply, outputs, cameras_of(scored))))

    fitted, outputs = np.split(inference.outputs_of(network, pixels), [len(own)])
    add("as trained", outputs)
    add("camera offsets", less_offsets(fitted, outputs))
    inference.refit_batch_norms(network, pixels[: min(len(own), BATCH_NORM_IMAGES)])
    fitted, outputs = np.split(inference.outputs_of(network, pixels), [len(own)])
    add("batch norms", outputs)
    add("batch norms, camera offsets", less_offsets(fitted, outputs))
    projection = fit_projection(fitted, cameras)
    add(
        "batch norms, projection, camera offsets",
        less_offsets(projection.apply(fitted), projection.apply(outputs)),
    )
    add("the same, encoding without a camera", projection.apply(outputs))
    add("adapting without cameras", fit_projection(fitted, [None] * len(own)).apply(outputs))
    report([f"{model.name}, fitted on {len(own)} images, scored on {len(scored)}", "rank-1", "mAP"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["methods", "adapt", "finetune"])
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--seed", type=int, default=0, help="which people fall into which half")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("reid_zoo").setLevel(logging.INFO)
    inputs = reid_zoo.load(options.model), reid_zoo.open_dataset(options.data), options.seed
    methods(*inputs) if options.command == "methods" else gain(options.command, *inputs)
