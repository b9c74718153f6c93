"""Filling the templates. Every value is escaped, so a file or person's name stays text."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from reid_zoo.data.images import ImageSource, read_image
from reid_zoo.errors import ImageError
from reid_zoo.files import StrPath, staged_private

THUMBNAIL_SIZE = (160, 80)

_templates = Environment(
    loader=PackageLoader("reid_zoo.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Tile:
    """One picture with its caption."""

    picture: str | None  # from `thumbnail`
    heading: str
    details: Sequence[str | None] = ()
    tooltip: str | None = None
    verdict: Literal["right", "wrong"] | None = None  # only where labels tell


@dataclass(frozen=True)
class Ranking:
    """A query beside its ranked results, as the macro in ranking.html draws it."""

    query: Tile
    results: Sequence[Tile]


def render(template: str, **context: Any) -> str:
    """Fill a template of this package, and return the HTML."""
    return _templates.get_template(template).render(context)


def write_page(path: StrPath, template: str, **context: Any) -> None:
    """Write a page that only its owner may read, since it shows people."""
    with staged_private(path) as staging:
        staging.write_text(render(template, **context), encoding="utf-8", errors="replace")


def data_uri(content: bytes, media_type: str) -> str:
    """Put a file's content into a URL, so that a page needs no other file."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def thumbnail(source: ImageSource | None) -> str | None:
    """`thumbnail_jpeg`, for an `<img src>`."""
    jpeg = thumbnail_jpeg(source)
    return data_uri(jpeg, "image/jpeg") if jpeg else None


def thumbnail_jpeg(source: ImageSource | None) -> bytes | None:
    """A small JPEG, or None where there is no picture to read."""
    if source is None:
        return None
    try:
        pixels = read_image(source, THUMBNAIL_SIZE)
    except ImageError:
        return None
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=82)
    return buffer.getvalue()
