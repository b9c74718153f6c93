"""The text of a label: one form for each, the ones that mean nobody, and the names of splits."""

import os
import re
import unicodedata

import numpy as np

JUNK = "-1"
"""Market-1501's person for boxes that count neither as right nor as wrong."""

DISTRACTOR = "-2"
"""PRW's person for strangers, who are wrong answers to every query and never queries themselves."""

# Each role's usual folders, in order of preference.
ROLE_NAMES = {
    "train": ("bounding_box_train", "train", "training", "image_train"),
    "query": ("query", "queries", "probe", "image_query"),
    "gallery": (
        *("bounding_box_test", "gallery", "test", "testing", "image_test"),
        *("val", "valid", "validation"),
    ),
}

_JUNK = re.compile(r"0*-0*1|junk", re.IGNORECASE)  # MARS pads it to 00-1
_STRANGERS = re.compile(r"-\d+|distractors?|background|strangers?", re.IGNORECASE)
_UNNAMED = re.compile(
    r"(?i:[\W_]*(?:unknowns?|unlabell?ed|unidentified|unsorted|unassigned|nobody|no[ _-]?id|others?|misc"
    r"|noise|outliers?|none|null|n/a)[\W_]*)|nan|NaN|<NA>|NA|[-?]*"  # Na and Nan are people's names
    r"|#[A-Z/0]+[!?]"  # a spreadsheet's errors
)


def clean(label: str) -> str:
    """One form for names that look the same: macOS stores accents apart, and spreadsheets vary spaces."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def label_text(label: object) -> str | None:
    """A label of any type as text. 7, 7.0 and "7" are one label, and NaN, NaT and pandas' NA are none."""
    if label is None or isinstance(label, str):
        return label and str(label)
    if isinstance(label, bytes):
        return os.fsdecode(label)
    if str(label) in ("nan", "NaN", "NaT", "<NA>", "--"):  # the last is NumPy's masked value
        return None
    # MATLAB files and pandas turn whole numbers into floats.
    return str(int(label) if isinstance(label, float | np.floating) and label.is_integer() else label)


def is_junk(person: str) -> bool:
    """Tell whether a name, such as -1, marks boxes that count neither as right nor as wrong."""
    return bool(_JUNK.fullmatch(person))


def is_strangers(person: str) -> bool:
    """Whether this name, such as -2 or "distractors", stands for many people who are nobody's match."""
    return bool(_STRANGERS.fullmatch(person)) and not is_junk(person)


def is_unnamed(label: str) -> bool:
    """Whether this text, such as "unknown" or "N/A", only says that there is no label."""
    return bool(_UNNAMED.fullmatch(label))


def role_of(split: str) -> str | None:
    """The role that a split's name speaks of: "train" for `bbox_train`, and "query" for `test_probe`."""
    words = set(re.split(r"[\W_]+", split.lower()))
    return next((role for role, names in ROLE_NAMES.items() if not words.isdisjoint(names)), None)
