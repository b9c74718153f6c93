"""Which images of a data set a protocol tests, given whom the model has seen."""

from dataclasses import dataclass

from reid_zoo.data.labels import DISTRACTOR
from reid_zoo.data.records import (
    BENCHMARKS,
    Dataset,
    Records,
    by_person,
    cameras_of,
    is_distractor,
    people_of,
)
from reid_zoo.data.splits import draw_test_sets
from reid_zoo.errors import ReidError, unknown_name
from reid_zoo.evaluation.labels import LabelIndices

PROTOCOLS = {
    "standard": "the data's own queries against its gallery",
    "mixed": "every image against all the others",
    "across": "every image against each other camera's images",
    "single-shot": "every image against one image a person from the other camera",
    "multi-shot": "every image against all images from the other camera",
}
CLASSIC = ("single-shot", "multi-shot")
CLASSIC_PEOPLE, CLASSIC_SPLITS = 100, 20

_ADVICE = "use people it has not seen, or pass --include-trained for a score that is flagged as inflated"


@dataclass(frozen=True)
class Selection:
    """Under every protocol but the standard one, `query` is `gallery`."""

    protocol: str
    query: Records
    gallery: Records
    test_sets: tuple[frozenset[str], ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def mixed(self) -> bool:
        """Whether the queries are the gallery itself."""
        return self.protocol != "standard"

    @property
    def labels(self) -> tuple[list[str], list[str], list[str | None], list[str | None]]:
        """In the order that `score` takes them."""
        return (
            _people_or_strangers(self.query),
            _people_or_strangers(self.gallery),
            cameras_of(self.query),
            cameras_of(self.gallery),
        )

    def numbered(self) -> LabelIndices:
        """Give the labels as the numbers that scoring works with."""
        return LabelIndices.of((len(self.query), len(self.gallery)), *self.labels)


def select(dataset: Dataset, protocol: str | None, seen: set[str], seed: int) -> Selection:
    """Choose the test images, without the people in `seen`. A benchmark's test people are never changed."""
    if dataset.query and not dataset.gallery:
        raise ReidError(
            f"{dataset.name} has queries but no gallery; is its bounding_box_test folder missing?"
        )
    protocol = protocol or ("standard" if dataset.query else "single-shot" if dataset.test_sets else "mixed")
    if protocol not in PROTOCOLS:
        raise unknown_name("protocol", protocol, PROTOCOLS)
    if protocol in CLASSIC and dataset.test_sets:
        return _official_splits(dataset, protocol, seen)
    if protocol == "standard" and not dataset.query:
        raise ReidError(
            f"{dataset.name} has no queries of its own; use the mixed protocol, or `reid-zoo split`"
        )
    tested = (*dataset.query, *dataset.gallery) or dataset.train
    strangers = set(people_of(filter(is_distractor, tested)))
    people = set(people_of(tested)) - strangers
    unseen, notes = people - seen, []
    if unseen != people:
        overlap = f"{len(people - unseen)} of the {len(people)} people to be scored in {dataset.name}"
        if len(unseen) < 2 or (protocol == "standard" and dataset.name in BENCHMARKS):
            raise ReidError(f"the model was trained on {overlap}; {_ADVICE}")
        notes.append(
            f"Left out {overlap}, who were trained on. A smaller gallery is easier, so score any "
            "other model with --same-people-as this one."
        )
    if len(unseen) < 2:
        raise ReidError(f"scoring takes at least 2 people, and {dataset.name} has {len(unseen)}")
    if protocol == "standard":
        query = _only(dataset.query, unseen)
        if not query:
            raise ReidError(f"the model was trained on every queried person of {dataset.name}; {_ADVICE}")
        return Selection(protocol, query, _only(dataset.gallery, unseen | strangers), notes=tuple(notes))
    records, test_sets = _only(tested, unseen | strangers), []
    if protocol in CLASSIC:
        queried = by_person(_only(records, set(people_of(dataset.query or records)) - strangers))
        paired = [person for person, images in queried.items() if len(set(cameras_of(images)) - {None}) > 1]
        if len(paired) < 2:
            raise ReidError(
                f"{protocol} takes 2 people who are each seen under two cameras, not {len(paired)}"
            )
        test_sets = draw_test_sets(paired, CLASSIC_PEOPLE, CLASSIC_SPLITS, seed)
        records = _only(records, frozenset().union(*test_sets))
        notes.append(
            f"Only cuhk-03.mat lists the official test sets. These are {len(test_sets)} of "
            f"{len(test_sets[0])} people, drawn from {len(paired)} with seed {seed}."
        )
    return Selection(protocol, records, records, tuple(test_sets), tuple(notes))


def _official_splits(dataset: Dataset, protocol: str, seen: set[str]) -> Selection:
    clean = tuple(people for people in dataset.test_sets if not people & seen)
    total = len(dataset.test_sets)
    if not clean:
        raise ReidError(f"the model was trained on test people of all {total} classic splits; {_ADVICE}")
    note = (
        f"Scored {len(clean)} of the {total} classic splits; the model was trained on people of the others."
    )
    records = _only(dataset.records, frozenset().union(*clean))
    records = tuple(sorted(records, key=lambda record: record.name))
    return Selection(protocol, records, records, clean, (note,) if len(clean) < total else ())


def _people_or_strangers(records: Records) -> list[str]:
    return [DISTRACTOR if is_distractor(record) else record.person for record in records]


def _only(records: Records, people: set[str] | frozenset[str]) -> Records:
    return tuple(record for record in records if record.person in people)
