"""Reasons to doubt labels that were guessed from names, and the pattern that would settle them."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from reid_zoo.data.cameras import is_camera, person_before_camera, search_camera
from reid_zoo.data.labels import clean, role_of
from reid_zoo.data.patterns import EXAMPLE
from reid_zoo.data.records import Record, cameras_of, people_of

# What folders and files are called when they are not sorted by person.
_PLACES = """
    aisle alley atrium back backdoor backyard balcony basement bedroom building cafe cafeteria campus
    canteen carpark cashier cctv channel ch checkout classroom corner corridor counter courtyard crossing
    deck dock door doorbell downstairs drive driveway east elevator entrance entry escalator exit floor foyer
    front frontdoor frontyard garage garden gate hall hallway home house indoor inside intersection kitchen
    lab left lift living livingroom loading lobby lot lounge mall north office outdoor outside parking patio
    platform plaza pool porch rear reception right road roof room shed shop side sidewalk site south square
    stair staircase stairway stairwell station store street terminal terrace upstairs view walkway
    warehouse west yard zone cam camera thermal visible infrared rgb ir depth
"""
_OTHERS = """
    afternoon day evening hour month morning night noon today week yesterday monday tuesday wednesday
    thursday friday saturday sunday january february july september october november december
    archive backup batch bbox body box capture chunk clip copy crop cropped data dataset det detected
    detection dir download dsc exp export extracted file folder footage frame gallery gt image img input
    mask mot mov mp new old original output part photo pic picture predict probe processed query queries
    raw recording resized result run scene screenshot seq sequence session set shard shot snapshot split
    stream subset take temp test testing thumbnail tmp train training valid validation vid video
    negative positive male female men women adult child
    face head backpack bag bench bicycle bike bird boat bottle bus car cat
    chair dog handbag laptop motorbike motorcycle phone skateboard suitcase tie truck tv umbrella vehicle
"""
_PLACE_WORDS = frozenset(_PLACES.split())
_WORDS = _PLACE_WORDS | frozenset(_OTHERS.split())
_NUMBERED_PERSON = re.compile(
    r"(?<![a-z])(?:person|people|ped(?:estrian)?|human|subject|identity|p?id|track)[\W_]*\d"
    r"|^(?:train|test|male|female)[\W_]*\d{3}",
    re.IGNORECASE,
)
_TIME = re.compile(
    r"""(?<!\d)(?:19|20)\d\d(?:[-_. ][01]\d(?!\d) | (?:0[1-9]|1[0-2])[0-3]\d(?:\d{4}|\d{6})?(?!\d))
    | ^\d\d?[-_.:]\d\d?[-_.:]\d{2,4}$ | ^\d+(?:h|am|pm)$ | ^1[5-9]\d{8}(?:\d{3})?$""",
    re.IGNORECASE | re.VERBOSE,
)
CLASS_OF_PEOPLE = frozenset(("person", "persons", "people", "pedestrian", "pedestrians", "human"))
_CAMERA_LIKE = re.compile(r"0\d|[^\W\d_]+\d{0,2}")
_MAX_CAMERAS = 16
_SAMPLE = 20_000


def _has_word(name: str, words: Collection[str]) -> bool:
    found = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return any(word in words or (len(word) > 3 and word.removesuffix("s") in words) for word in found)


def _is_place(name: str) -> bool:
    return _has_word(name, _PLACE_WORDS)


def is_no_person(name: str) -> bool:
    """Whether a name speaks of a place, a camera, a time, a batch of files or a detector's class."""
    if (camera := search_camera(name)) and camera[0] != name:
        return True
    return not _NUMBERED_PERSON.search(name) and bool(_has_word(name, _WORDS) or _TIME.search(name))


def unlike_people(names: Collection[str]) -> str | None:
    """One of these names that is no person's, if over a third are such. A few may be surnames."""
    if classes := [name for name in names if name.lower() in CLASS_OF_PEOPLE]:
        return min(classes)
    odd = sorted(filter(is_no_person, names))
    return odd[0] if 3 * len(odd) > len(names) else None


def doubt_about_people(records: Sequence[Record], folder: str) -> str | None:
    """Why the people that the plain layouts gave to these records, from `folder`, may be none."""
    counts = Counter(people_of(records))
    if not counts:
        return None
    first, example = min(counts), records[0]
    if odd := unlike_people(counts):
        return f"{odd!r} does not look like a person's name"
    if example.person not in map(clean, example.name.split("/")[:-1]):
        return _doubt_about_file_names(counts)
    if all(re.fullmatch(r"[0-3]\d", name) for name in counts) and (
        _TIME.search(folder.rpartition("/")[2]) or re.search(r"/20\d\d(?:/[01]\d){0,1}(?:/[0-3]\d)?$", folder)
    ):
        return f"{first!r} may be a month, a day or an hour"
    if all(map(str.isdecimal, counts)) and 3 * counts["0"] > 2 * len(records):
        return "'0' holds most of the images, as a detector's class of people does"
    return _doubt_about_folders(records, len(counts))


def _doubt_about_file_names(counts: Counter[str]) -> str | None:
    first = min(counts)
    if len(counts) == 1:
        return f"every name starts with {first!r}"
    if max(counts.values()) == 1:
        return f"{first!r} never repeats, so it may only number an image"
    fields = [re.split(r"[-_ ]", name) for name in counts]
    varying = [column for column in zip(*fields, strict=False) if len(set(column)) > 1]
    if len(varying) > 1 and all(re.search(r"\d", field) for field in varying[-1]):
        return f"only a part of {first!r} may be the person"
    return None


def _doubt_about_folders(records: Sequence[Record], folders: int) -> str | None:
    """Names such as `001_004.jpg` can start with the person, in folders that mean something else."""
    starts = []
    for record in records:
        name = record.name.rpartition("/")[2]
        if not (start := re.match(r"\d{3,5}(?=[-_].*\d)", name) or person_before_camera(name)):
            return None
        starts.append(start[0])
    distinct = set(starts)
    # A person has several images wherever they are seen, and is seen in more than one place.
    seen = len(set(zip(starts, people_of(records), cameras_of(records), strict=True)))
    if len(records) >= 2 * seen >= 3 * len(distinct) > 6 * folders and not unlike_people(distinct):
        return f"the person may be {records[0].person!r} or {starts[0]!r} in {records[0].name!r}"
    return None


def doubt_about_cameras(records: Sequence[Record]) -> tuple[str, str] | None:
    """Where no camera was found but the files' names seem to hold one: the reason, and a pattern for it."""
    if not records or any(cameras_of(records)):
        return None
    rows, separators = _split_alike([record.name for record in records[:_SAMPLE]])
    people = [records[row].person for row in rows]
    columns = list(zip(*rows.values(), strict=True))
    folders = separators.count("/")
    names_person = any(column == tuple(people) for column in columns[folders:])
    for at, column in enumerate(columns[folders:], folders):
        values, is_last = set(column), at == len(columns) - 1
        sightings = Counter(zip(people, column, strict=True))
        if not (
            2 <= len(values) <= _MAX_CAMERAS
            and len(sightings) >= 1.5 * max(len(set(people)), len(values))  # people pass several cameras
            and (len(rows) >= 1.5 * len(sightings) or all(map(_is_place, values)))
        ):
            continue
        if all(map(str.isdecimal, values)):
            likely = (
                not is_last
                and max(map(len, values)) <= 2
                and (names_person or all(map(_CAMERA_LIKE.fullmatch, values)))
            )
        else:
            likely = all(
                _CAMERA_LIKE.fullmatch(value) and (_is_place(value) or not is_no_person(value))
                for value in values
            )
        if likely:
            fields = {folders - 1: "{person}", at: "{camera}"}
            return f"{column[0]!r} in {records[min(rows)].name!r} may be a camera", _join(
                fields, columns, separators
            )
    return None


def advise(names: Sequence[str]) -> str:
    """The end of a message about these paths: the patterns that may read them, and what each would find."""
    rows, separators = _split_alike(names[:: len(names) // _SAMPLE + 1])
    columns = list(zip(*rows.values(), strict=True))
    example = names[:: len(names) // _SAMPLE + 1][min(rows)]
    readings = []
    for person in _person_columns(columns, separators.count("/")):
        camera = _camera_column(columns, person)
        fields = {person: "{person}"} | ({} if camera is None else {camera: "{camera}"})
        pattern = _join(fields, columns, separators)
        reading = " and ".join(f"{field[1:-1]} {columns[at][0]!r}" for at, field in fields.items())
        readings.append(f'--pattern "{pattern}" for {reading}')
    if not readings:
        return f'give a folder per person, a CSV of path, person, camera, or a --pattern such as "{EXAMPLE}"'
    return f"if {example!r} names its person, pass {', or '.join(readings)}"


def _person_columns(columns: Sequence[Sequence[str]], folders: int) -> list[int]:
    """The likeliest column to hold the person, and then the outermost folder that could."""
    counts = {
        at: len(values)
        for at, values in enumerate(map(set, columns))
        if len(values) > 1
        and not (all(map(is_camera, values)) or all(map(role_of, values)))
        and (at < folders or (len(values) < len(columns[at]) and len(columns) > folders + 1))
    }
    likely = {at: count for at, count in counts.items() if not unlike_people(set(columns[at]))}
    most = max((count for at, count in likely.items() if at < len(columns) - 1), default=0)
    best = [at for at, count in likely.items() if 2 * count > most]
    return list(dict.fromkeys(best[:1] + [at for at in counts if at < folders][:1]))


def _camera_column(columns: Sequence[Sequence[str]], person: int) -> int | None:
    """A column of cameras' names, or else of a few values that people share and pass through."""
    others = {at: set(column) for at, column in enumerate(columns) if at != person}
    named = [at for at, values in others.items() if all(map(is_camera, values))]
    people = len(set(columns[person]))
    shared = [
        at
        for at, values in others.items()
        if len(values) <= min(_MAX_CAMERAS, people)
        and at < len(columns) - 1
        and not all(map(role_of, values))
        and len(set(zip(columns[person], columns[at], strict=True))) > people
    ]
    return next(iter(named + shared), None)


def _split_alike(names: Sequence[str]) -> tuple[dict[int, list[str]], str]:
    """The paths of the commonest shape, by position, as folders and fields, and what stands between those."""
    shapes: dict[str, dict[int, list[str]]] = {}
    for position, name in enumerate(names):
        *folders, file = name.split("/")
        pieces = re.split("(_)" if "_" in file else "([- ])", file.rpartition(".")[0])
        shapes.setdefault("/" * len(folders) + "".join(pieces[1::2]), {})[position] = folders + pieces[::2]
    separators = max(shapes, key=lambda shape: len(shapes[shape]))
    return shapes[separators], separators


def _join(fields: dict[int, str], columns: Sequence[Sequence[str]], separators: str) -> str:
    """A pattern with these fields in their columns, `{split}` where it fits, and `*` in the others."""
    for at, column in enumerate(columns[: separators.count("/")]):
        if at not in fields and len(roles := set(map(role_of, set(column)))) > 1 and None not in roles:
            fields = fields | {at: "{split}"}
    pattern = "".join(fields.get(at, "*") + after for at, after in enumerate([*separators, ""]))
    return re.sub(r"\*(?:[-_ ]\*)+$", "*", pattern)
