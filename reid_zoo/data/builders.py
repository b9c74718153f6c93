"""tensorflow-datasets builders. Importing this module lets `tfds.load` find the benchmarks by name."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import tensorflow_datasets as tfds

from reid_zoo.data.layouts import open_dataset
from reid_zoo.data.records import Dataset, Record, Records
from reid_zoo.errors import ReidError
from reid_zoo.progress import track

TEXT_FEATURES = ("name", "person", "camera")


def as_example(record: Record) -> dict[str, bytes]:
    """Give a record's file and labels as the bytes that a TFDS example holds."""
    texts = {key: (getattr(record, key) or "").encode(errors="backslashreplace") for key in TEXT_FEATURES}
    return {"image": record.encoded(), **texts}


class ReidImages(tfds.core.GeneratorBasedBuilder):
    """Labelled pedestrian images in any layout that reid_zoo opens."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, *, dataset: Dataset | None = None, **options: Any) -> None:
        self._dataset = dataset
        super().__init__(**options)

    def _info(self) -> tfds.core.DatasetInfo:
        text = {key: tfds.features.Text() for key in TEXT_FEATURES}
        return tfds.core.DatasetInfo(
            builder=self,
            description=type(self).__doc__,
            features=tfds.features.FeaturesDict({"image": tfds.features.Image(), **text}),
            supervised_keys=("image", "person"),
            disable_shuffling=True,  # gallery order decides ties
        )

    def _open(self, dl_manager: tfds.download.DownloadManager) -> Dataset:
        if self._dataset is None:
            raise ReidError("there is nothing to prepare; pass dataset=open_dataset(path) to the builder")
        return self._dataset

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        dataset = self._dataset or self._open(dl_manager)
        return {
            name: self._generate_examples(records) for name, records in dataset.roles().items() if records
        }

    def _generate_examples(self, records: Records) -> Iterator[tuple[int, dict[str, bytes]]]:
        return enumerate(map(as_example, track(records, "packing", unit="image")))


class _Benchmark(ReidImages, skip_registration=True):  # type: ignore[call-arg]
    """Its owners do not allow redistribution, so it is read from TFDS's `manual_dir`."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "Get the data set from its owners and put it, as they ship it, in manual_dir."
    )
    FILES: ClassVar[tuple[str, ...]]

    def _find(self, dl_manager: tfds.download.DownloadManager, names: tuple[str, ...]) -> Path:
        folder = Path(dl_manager.manual_dir)
        for name in names:
            if (folder / name).exists():
                return folder / name
            if folder.name == name:
                return folder
        raise ReidError(f"{folder} holds none of {', '.join(names)}; get the data set from its owners")

    def _open(self, dl_manager: tfds.download.DownloadManager) -> Dataset:
        return open_dataset(self._find(dl_manager, self.FILES))


class Market1501(_Benchmark):
    """Market-1501 (Zheng et al., ICCV 2015), without its junk boxes. For research use only."""

    FILES = ("Market-1501-v15.09.15", "Market-1501-v15.09.15.zip", "market1501")


class Msmt17(_Benchmark):
    """MSMT17 (Wei et al., CVPR 2018), with its validation images in `train`. For research use only."""

    FILES = ("MSMT17_V1", "MSMT17_V2", "MSMT17", "msmt17")


class Cuhk03(_Benchmark):
    """CUHK03 (Li et al., CVPR 2014). For research use only."""

    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig(name=f"{split}_{boxes}", description=f"{description}, {boxes} boxes")
        for split, description in (("np", "The 767/700 split"), ("classic", "The first classic split"))
        for boxes in ("detected", "labeled")
    ]

    def _open(self, dl_manager: tfds.download.DownloadManager) -> Dataset:
        split, boxes = self.builder_config.name.split("_")
        names = {
            "np": ("cuhk03-np", "cuhk03-np.zip", f"cuhk03_new_protocol_config_{boxes}.mat"),
            "classic": ("cuhk-03.mat", "cuhk03_release"),
        }
        return open_dataset(self._find(dl_manager, names[split]), variant=boxes)
