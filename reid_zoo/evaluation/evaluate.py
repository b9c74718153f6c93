"""A model's scores on labelled data: choose the images, encode them once, and run a protocol."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import reid_zoo
from reid_zoo.codes import prefix_length
from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.provenance import trained_people
from reid_zoo.data.records import Dataset, people_of
from reid_zoo.data.tree import Tree, open_tree
from reid_zoo.errors import ReidError
from reid_zoo.evaluation import protocols
from reid_zoo.evaluation.features import Features
from reid_zoo.evaluation.labels import UNKNOWN, LabelIndices
from reid_zoo.evaluation.metrics import Comparison
from reid_zoo.evaluation.scores import MeanScores, Scores
from reid_zoo.evaluation.selection import CLASSIC, Selection, select
from reid_zoo.files import StrPath
from reid_zoo.zoo.interface import ImageEncoder
from reid_zoo.zoo.registry import as_encoder

DISTRACTOR_STEP = 100_000


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        setting: What was scored and how, which is enough to repeat the run.
        scores: The scores under the chosen protocol.
        across: The scores from camera to camera. They come with mixed scores if anybody has two cameras.
        fair: The scores in the order that `Gallery.search` gives. They come with standard or mixed scores of
            codes under several cameras.
        with_distractors: The scores by the number of distractors that were added.
        notes: What a reader must know in order to trust the scores.
        selection: The images that were scored.
        comparison: The queries against the whole gallery, whatever the protocol.
    """

    setting: dict[str, Any]
    scores: Scores | MeanScores
    across: Scores | MeanScores | None
    fair: Scores | None
    with_distractors: dict[int, Scores]
    notes: tuple[str, ...]
    selection: Selection
    comparison: Comparison

    @cached_property
    def camera_matrices(self) -> protocols.CameraMatrices:
        """The scores for each pair of cameras, which are computed on first use."""
        return protocols.camera_matrices(self.comparison)

    def columns(self) -> dict[str, dict[str, Any]]:
        """Gather every set of scores, as tables show them side by side.

        Returns:
            The `to_dict` of each, under a name such as "mixed", "fair" or "+100,000".
        """
        columns = {self.selection.protocol: self.scores}
        if self.fair:
            columns["fair"] = self.fair
        if self.across:
            columns["across"] = self.across
        columns |= {f"+{added:,}": scores for added, scores in self.with_distractors.items()}
        return {name: scores.to_dict() for name, scores in columns.items()}

    def to_dict(self) -> dict[str, Any]:
        """Convert the evaluation for JSON, as `reid-zoo evaluate --json` prints it.

        Returns:
            The setting, the main scores and the notes at the top level, with any other scores below them.
        """
        result = self.setting | self.scores.to_dict() | {"notes": list(self.notes)}
        if self.fair:
            result["fair"] = self.fair.to_dict()
        if self.across:
            result["across"] = self.across.to_dict()
        if self.with_distractors:
            steps = self.with_distractors.items()
            result["with_distractors"] = [{"added": added} | scores.to_dict() for added, scores in steps]
        return result

    def __repr__(self) -> str:
        return f"Evaluation({self.setting['model']!r} on {self.setting['dataset']!r}, {self.scores})"


def evaluate(
    model: ImageEncoder | StrPath,
    data: Dataset | StrPath,
    *,
    bits: int | None = None,
    use_float: bool = False,
    protocol: str | None = None,
    multi_query: str | None = None,
    rerank: bool = False,
    distractors: StrPath | None = None,
    include_trained: bool = False,
    same_people_as: ImageEncoder | None = None,
    seed: int = 0,
    pattern: str | None = None,
) -> Evaluation:
    """Score a model's full code, by the data's own protocol, on people it was not trained on.

    Args:
        model: An encoder, or anything that `load` takes.
        data: A data set, or anything that `open_dataset` takes.
        bits: The length of a prefix of the code to score instead.
        use_float: Whether to score float embeddings, by cosine, instead.
        protocol: "standard", "mixed", "across", "single-shot" or "multi-shot".
        multi_query: "mean" or "max", to pool each query with its person's images under its camera.
        rerank: Whether to apply k-reciprocal re-ranking.
        distractors: A folder or zip file of strangers to add to the gallery.
        include_trained: Whether to score people the model was trained on, with a note that says so.
        same_people_as: Another model, whose training people are left out too.
        seed: Seeds the drawn test sets and the order of distractors.
        pattern: How to read labels from the paths below `data`, such as "{camera}/{person}_*".

    Returns:
        The scores, the setting that gave them, and notes that a reader needs in order to trust them.

    Raises:
        ReidError: If the labels are in doubt, the protocol does not suit the data, or the model was
            trained on the test people of a benchmark.

    Example:
        >>> evaluate("fusion", "site", bits=256).scores.rank1
    """
    if use_float and bits is not None:
        raise ReidError("choose either a number of bits or float embeddings, not both")
    if multi_query not in (None, "mean", "max"):
        raise ReidError(f"multi-query pooling is 'mean' or 'max', not {multi_query!r}")
    model = as_encoder(model)
    features = Features(model, None if use_float else prefix_length(bits, model.bits))
    dataset = data if isinstance(data, Dataset) else open_dataset(data, pattern=pattern)
    seen = trained_people(model.card, dataset)
    left_out = set() if include_trained else seen
    if same_people_as:
        left_out = left_out | trained_people(same_people_as.card, dataset)
    chosen = select(dataset, protocol, left_out, seed)
    labels = chosen.numbered()
    _check_request(labels, chosen.protocol, multi_query)
    strangers = None if distractors is None else _open_distractors(Path(distractors), chosen.protocol, rerank)

    gallery = features.of(chosen.gallery)
    if multi_query:
        query = features.pooled(chosen.query, dataset.hand_drawn(), multi_query)
    else:
        query = gallery if chosen.mixed else features.of(chosen.query)
    comparison = Comparison.of(query, gallery, *chosen.labels, mixed=chosen.mixed, rerank=rerank)
    fair = comparison.fair(gallery) if chosen.protocol in ("standard", "mixed") else None

    def with_junk(scores: Scores) -> Scores:
        return replace(scores, junk=scores.junk + dataset.junk)

    def by_protocol(name: str) -> Scores | MeanScores:
        _, people, _, cameras = chosen.labels
        options: dict[str, Any] = {"query": query, "rerank": rerank}
        if name in CLASSIC:
            options |= {"single_shot": name == "single-shot", "seed": seed}
            return protocols.score_classic(gallery, people, cameras, chosen.test_sets, **options)
        if name == "across":
            return protocols.score_across(gallery, people, cameras, **options)
        return with_junk(comparison.scores())

    growth = {}
    if strangers:
        for step in protocols.score_with_distractors(comparison, features.of_strangers(strangers, seed)):
            added = step.gallery - len(gallery)
            if added % DISTRACTOR_STEP == 0 or added == len(strangers.images):
                growth[added] = with_junk(step)
    leaked = len(seen.intersection(people_of((*chosen.query, *chosen.gallery))))
    return Evaluation(
        setting={
            "model": model.name,
            "fingerprint": model.fingerprint,
            "dataset": dataset.name,
            "variant": dataset.variant,
            "protocol": chosen.protocol,
            "bits": features.bits,
            "multi_query": multi_query,
            "rerank": rerank,
            "seed": seed,
            "version": reid_zoo.__version__,
            "people": len(set(labels.query_people.tolist()) - {UNKNOWN}),
            "trained_people": leaked,
        },
        scores=by_protocol(chosen.protocol),
        across=by_protocol("across") if chosen.protocol == "mixed" and labels.same_camera_rule else None,
        fair=with_junk(fair.scores()) if fair else None,
        with_distractors=growth,
        notes=(*chosen.notes, *_caveats(model, labels, leaked)),
        selection=chosen,
        comparison=comparison,
    )


def _check_request(labels: LabelIndices, protocol: str, multi_query: str | None) -> None:
    """Refuse what cannot be scored before any time goes into encoding."""
    if protocol == "across" and not labels.same_camera_rule:
        raise ReidError("nobody is seen under two cameras, so only the mixed protocol can score this data")
    if protocol == "mixed" and len(set(labels.gallery_people)) == len(labels.gallery_people):
        raise ReidError("nobody has a second image, so no query has a right answer")
    if set(labels.query_people).isdisjoint(labels.gallery_people):
        raise ReidError("no queried person is in the gallery; are people named alike on both sides?")
    if multi_query and protocol != "standard" and not (labels.same_camera_rule and labels.all_located):
        raise ReidError(
            "multi-query needs a camera for every image and people under two cameras; "
            "otherwise a pooled query would hold its own answers"
        )


def _open_distractors(path: Path, protocol: str, rerank: bool) -> Tree:
    if rerank or protocol not in ("standard", "mixed"):
        raise ReidError("distractors go with the standard or the mixed protocol, and without re-ranking")
    tree = open_tree(path)
    if not tree.images:
        raise ReidError(f"{path} holds no images to add as distractors")
    return tree


def _caveats(model: ImageEncoder, labels: LabelIndices, leaked: int) -> Iterator[str]:
    if leaked:
        yield f"INFLATED: the model was trained on {leaked} of the people who were scored."
    if "trained_on" not in model.card:
        yield "The model's card does not say whom it was trained on, so these people may be among them."
    if not labels.same_camera_rule:
        cause = "Nobody is seen under two cameras" if labels.cameras else "The data has no cameras"
        yield f"{cause}, so it is scored without the same-camera rule, which is much easier."
    elif not labels.all_located:
        yield "Some images have no camera; the same-camera rule does not apply to those."
