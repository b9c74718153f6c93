"""A user's pattern for reading labels from paths, such as `{camera}/{person}_*`."""

import re
import unicodedata

from reid_zoo.data.images import is_image_name
from reid_zoo.errors import ReidError

FIELDS = ("person", "camera", "split")
EXAMPLE = "{camera}/{person}_*"

_FIELD = re.compile(rf"\{{({'|'.join(FIELDS)})(?::([1-9]\d?))?\}}")
_WILDCARD = re.compile(rf"(\*+|\{{(?:{'|'.join(FIELDS)})\}})")
_SUFFIX = re.compile(r"\.[^./]*$")


class Pattern:
    """Reads `person`, `camera` and `split` from a path.

    `*` is any text within a name, `**` is any number of folders, and `{person:4}` takes exactly four
    characters. A field ends where the text after it first appears. Letter case does not matter, and the
    file's suffix may be left out.

    Args:
        text: The pattern, with a slash after each folder.

    Raises:
        ReidError: If it has no field, an unknown one, or one whose end cannot be told.

    Example:
        >>> Pattern("{camera}/{person}_*").match("lobby/ann_0017.jpg")
        {'camera': 'lobby', 'person': 'ann'}
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.fields: set[str] = set()
        if not _FIELD.search(text) or re.search("[{}]", _FIELD.sub("", text)):
            raise ReidError(
                f"cannot use the pattern {text!r}: its fields are {{person}}, {{camera}} and {{split}}, "
                f"as in {EXAMPLE!r}"
            )
        parts = [part for part in re.split(r"[/\\]", _composed(text)) if part not in ("", ".")]
        if parts[-1] == "**" or text.endswith("/"):
            parts.append("*")
        self._has_suffix = parts[-1].endswith(".*") or is_image_name(f"x{parts[-1]}")
        runs = [""]
        for position, part in enumerate(parts, 1):
            if part == "**":
                runs.append("(?:[^/]*/)*?")
            else:
                runs[-1] += self._translate(part, r"\Z" if position == len(parts) else "/")
        # Atomic groups are never tried a second way, so no pattern takes exponential time.
        self._regex = re.compile("".join(f"(?>{run})" for run in runs), re.IGNORECASE)

    def match(self, path: str) -> dict[str, str] | None:
        """The fields of a relative path with forward slashes, or None if it does not fit."""
        match = self._regex.match(_composed(path if self._has_suffix else _SUFFIX.sub("", path)))
        return match.groupdict() if match else None

    def _translate(self, part: str, end: str) -> str:
        """The regular expression for one folder's or file's name."""
        first, *rest = _WILDCARD.split(part)
        wildcards, texts = rest[::2], rest[1::2]
        if "" in texts[:-1]:
            raise ReidError(
                f"cannot use the pattern {self.text!r}: nothing shows where a field ends in {part!r}; "
                "put in the text that follows it, or give its width, as in {person:4}"
            )
        last_star = max((at for at, wildcard in enumerate(wildcards) if "*" in wildcard), default=None)
        regex = self._fixed(first) + ("" if wildcards else end)
        for at, (wildcard, text) in enumerate(zip(wildcards, texts, strict=True)):
            piece = "[^/]*?" if "*" in wildcard else self._field(wildcard[1:-1], "[^/]+?")
            after = self._fixed(text) + (end if at == len(wildcards) - 1 else "")
            # The last `*` takes all it can if a field ends the name, so that `*_{person}` is the last word.
            greedy = at == last_star and at < len(wildcards) - 1
            regex += f"[^/]*{after}" if greedy else f"(?>{piece}{after})"
        return f"(?>{regex})"

    def _fixed(self, text: str) -> str:
        """Plain text, and fields of a given width."""
        first, *rest = _FIELD.split(text)
        return re.escape(first) + "".join(
            self._field(name, f"[^/]{{{width}}}") + re.escape(after)
            for name, width, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True)
        )

    def _field(self, name: str, regex: str) -> str:
        if name in self.fields:
            return f"(?P={name})"
        self.fields.add(name)
        return f"(?P<{name}>{regex})"


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
