"""The table of public data sets whose paths say who is in an image."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from reid_zoo.data.labels import role_of

PersonAndCamera = tuple[str, str | None]

_PRID_PEOPLE_IN_BOTH_VIEWS = 200
_SAMPLE = 64


def _as_named(match: re.Match[str]) -> PersonAndCamera:
    camera = match["camera"]
    return match["person"], f"c{int(camera)}" if camera.isdecimal() else camera


def _numbered_by_pair(match: re.Match[str]) -> PersonAndCamera:
    return f"{match['pair']}_{match['person']}", f"c{match['camera']}"


def _cuhk01(match: re.Match[str]) -> PersonAndCamera:
    return match["person"], "c1" if match["shot"] in "12" else "c2"


def _prid(match: re.Match[str]) -> PersonAndCamera:
    person, camera = _as_named(match)
    is_shared = int(person.removeprefix("person_")) <= _PRID_PEOPLE_IN_BOTH_VIEWS
    return person if is_shared else f"{person}-{camera}", camera


@dataclass(frozen=True)
class Layout:
    """Says how one public data set puts the person and the camera into its paths.

    Attributes:
        name: The data set's name.
        pattern: A regular expression for the end of a path, without the file's suffix.
        labels: Makes the person and camera of a match. By default they are the groups of those names.
        zero_is_distractor: Whether the person `0000` stands for many strangers.
    """

    name: str
    pattern: str
    labels: Callable[[re.Match[str]], PersonAndCamera] = _as_named
    zero_is_distractor: bool = False

    @cached_property
    def folders(self) -> int:
        """How many folders the pattern takes in."""
        return self.pattern.count("/")

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern + r"(?:\.\w+)+")  # some of Market's names end in .jpg.jpg

    def match(self, parts: Sequence[str]) -> re.Match[str] | None:
        """Match a path, given as its folders' names and then its file's."""
        return self._regex.fullmatch("/".join(parts[-1 - self.folders :]))

    def read(self, parts: Sequence[str]) -> PersonAndCamera | None:
        """Give a path's person and camera, or None if it does not follow this layout."""
        if not (match := self.match(parts)):
            return None
        person, camera = self.labels(match)
        return (with_side(person, parts) if self is MSMT17_NAMES else person), camera


MARKET_NAMES = Layout(
    "Market-1501", r"(?P<person>-?\d+)_c(?P<camera>\d+)s\d+_\d+_\d+", zero_is_distractor=True
)
MSMT17_NAMES = Layout(
    "MSMT17", r"(?P<person>\d{4})_\d{3,4}_(?P<camera>\d\d)_\d{4}(?:morning|noon|afternoon)_\w+"
)
CUHK03_NAMES = Layout("CUHK03", r"(?P<pair>[1-5])_(?P<person>\d{3})_(?P<camera>[12])_\d\d", _numbered_by_pair)
_OCCLUDED = r"(?P<camera>occluded|partial|whole)_body_images"

LAYOUTS = (
    MARKET_NAMES,
    MSMT17_NAMES,
    CUHK03_NAMES,
    Layout("MARS", r"(?P<person>[-\d]{4})C(?P<camera>\d+)T\d+F\d+", zero_is_distractor=True),
    Layout("DukeMTMC-reID", r"(?P<person>-?\d+)_c(?P<camera>\d+)_f\d{7}"),
    Layout("DukeMTMC-VideoReID", r"(?P<person>\d{4})_?C(?P<camera>\d)_?F\d+_?X\d+"),
    Layout("LTCC", r"(?P<person>\d{3})_\d\d?_c(?P<camera>\d\d?)_\d{6}"),
    Layout("GRID", r"(?P<person>\d{4})_(?P<camera>\d)_\d+(?:_\d{1,3}){4}", zero_is_distractor=True),
    Layout("PRID2011", r"single_shot/(?P<camera>cam_[ab])/(?P<person>person_\d{4})", _prid),
    Layout("PRID2011", r"multi_shot/(?P<camera>cam_[ab])/(?P<person>person_\d{4})/\d+", _prid),
    Layout("VIPeR", r"(?P<camera>cam_[ab])/(?P<person>\d{3})_(?:0|45|90|135|180)"),
    Layout("CUHK01", r"campus/(?P<person>\d{4})00(?P<shot>[1-4])", _cuhk01),
    Layout("CUHK02", r"(?P<pair>P[1-5])/cam(?P<camera>[12])/(?P<person>\d+)_\d+", _numbered_by_pair),
    Layout("PRCC", r"(?P<person>\d+)/(?P<camera>[ABC])_cropped_rgb\d+"),
    Layout("PRCC", r"(?P<camera>[ABC])/(?P<person>\d+)/cropped_rgb\d+"),
    Layout("Partial-REID", rf"{_OCCLUDED}/(?P<person>\d{{3}})_\d+"),
    Layout("Occluded-REID", rf"{_OCCLUDED}/(?P<person>\d+)/(?P=person)_\d+"),
)
"""The layouts that are recognised without a pattern. The first one that fits is used."""

# Where a data set holds the same people twice, the first folder is read.
EDITIONS = (("multi_shot", "single_shot"), ("rgb", "sketch"), ("sequences", "images"))


def find_layout(paths: Sequence[Sequence[str]]) -> Layout | None:
    """The layout that nine in ten of these paths follow."""
    sample = paths[:: len(paths) // _SAMPLE + 1]
    for layout in LAYOUTS:
        if sample and 10 * sum(bool(layout.match(parts)) for parts in sample) >= 9 * len(sample):
            return layout
    return None


def read_known(parts: Sequence[str]) -> PersonAndCamera | None:
    """The labels of one path, if it follows any known layout."""
    return next(filter(None, (layout.read(parts) for layout in LAYOUTS)), None)


def is_zero_distractor(person: str, file_name: str) -> bool:
    """Whether this is person 0 of a data set that gives that number to all its distractors."""
    return not person.strip("0") and any(
        layout.zero_is_distractor and (match := layout.match([file_name])) and match["person"] == "0000"
        for layout in LAYOUTS
    )


def with_side(person: str, parts: Sequence[str]) -> str:
    """MSMT17 numbers both its training and its test people from 0, so the side goes before the number."""
    for folder in parts[-2:-4:-1]:
        if role := role_of(folder):
            return f"{'train' if role == 'train' or folder == 'val' else 'test'}-{person}"
    return person
