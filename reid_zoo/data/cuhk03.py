"""CUHK03's `cuhk-03.mat`, by its classic splits or by the lists of the 767/700 split."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from reid_zoo.data.records import CUHK03, CUHK03_NP, Dataset, Record, Records
from reid_zoo.errors import ReidError
from reid_zoo.progress import track

FILE = "cuhk-03.mat"
PLACES = (FILE, f"cuhk03_release/{FILE}")
LISTS = "cuhk03_new_protocol_config_"

_COLUMNS_PER_VIEW = 5


def read_classic(path: Path, boxes: str) -> Dataset:
    """The first classic split, with the test people of all twenty in `test_sets`."""
    records, test_sets = _read(path, boxes)
    return classic_split(Dataset(CUHK03, records, variant=boxes, test_sets=test_sets), 1)


def classic_split(dataset: Dataset, number: int) -> Dataset:
    """Choose one of CUHK03's twenty classic splits.

    Args:
        dataset: What `open_dataset` returns for `cuhk-03.mat`.
        number: The split, counted from 1.

    Returns:
        The same images, with that split's test people in `gallery` and all the others in `train`.

    Raises:
        ReidError: If the data set has no such split.
    """
    if not 1 <= number <= len(dataset.test_sets):
        raise ReidError(f"{dataset.name} has {len(dataset.test_sets)} classic splits, so no split {number}")
    records = sorted(dataset.records, key=lambda record: record.name)
    tested = dataset.test_sets[number - 1]
    return replace(
        dataset,
        train=tuple(record for record in records if record.person not in tested),
        gallery=tuple(record for record in records if record.person in tested),
    )


def read_new_protocol(path: Path) -> Dataset:
    """The 767/700 split, from its lists at `path` and the `cuhk-03.mat` beside them."""
    from scipy.io.matlab import MatReadError, loadmat

    boxes = path.stem.removeprefix(LISTS)
    images = next((path.parent / place for place in PLACES if (path.parent / place).is_file()), None)
    if images is None:
        raise ReidError(f"{path} only lists images; put {FILE} beside it")
    try:
        lists = loadmat(path)
        names = [Path(str(cell[0])).stem for cell in lists["filelist"].ravel()]
        roles = [
            [names[int(i) - 1] for i in lists[f"{r}_idx"].ravel()] for r in ("train", "query", "gallery")
        ]
    except (MatReadError, ValueError, KeyError, IndexError, OSError) as error:
        raise ReidError(f"{path} is damaged or not the 767/700 split's list; download it again") from error
    records = {record.name: record for record in _read(images, boxes)[0]}
    if missing := set(names) - records.keys():
        raise ReidError(f"{path} lists {min(missing)}, which is not among the {boxes} boxes of {images}")
    train, query, gallery = (tuple(records[name] for name in sorted(role)) for role in roles)
    return Dataset(CUHK03_NP, train, query, gallery, variant=boxes)


def _read(path: Path, boxes: str) -> tuple[Records, tuple[frozenset[str], ...]]:
    """People are numbered from 0001 through all camera pairs, as the 767/700 split numbers them."""
    import h5py

    records = []
    people: dict[tuple[int, int], str] = {}
    try:
        with h5py.File(path, "r") as file:  # h5py gives MATLAB's axes in reverse
            for pair, cells in enumerate(file[boxes][()].ravel(), 1):
                for row, columns in enumerate(track(file[cells][()].T, f"camera pair {pair}"), 1):
                    person = people[pair, row] = f"{len(people) + 1:04d}"
                    for column, cell in enumerate(columns, 1):
                        if (image := file[cell]).ndim == 3:
                            view = 1 if column <= _COLUMNS_PER_VIEW else 2
                            name = f"{pair}_{row:03d}_{view}_{column:02d}"
                            records.append(Record(person, f"c{view}", name, _png(image[()].T)))
            test_sets = tuple(
                frozenset(people[int(pair), int(row)] for pair, row in file[cell][()].T)
                for cell in file["testsets"][()].ravel()
            )
    except (OSError, KeyError, ValueError, TypeError) as error:
        raise ReidError(f"{path} is damaged or not CUHK03's {FILE}; download it again") from error
    return tuple(records), test_sets


def _png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()
