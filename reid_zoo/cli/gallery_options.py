"""What the commands on galleries share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from reid_zoo.cli.common import MODEL_HELP, note, open_model

if TYPE_CHECKING:
    from reid_zoo.gallery.gallery import Gallery
    from reid_zoo.zoo.interface import Model

# A gallery is given as text, since a Path would drop one of a URL's two slashes.
GALLERY_HELP = "The gallery's file or postgresql:// URL."
GalleryOption = Annotated[str, typer.Option("--gallery", "-g", help=GALLERY_HELP)]
ModelOption = Annotated[str | None, typer.Option(help=f"{MODEL_HELP} A gallery has its own copy.")]
CameraOption = Annotated[
    str | None, typer.Option(help="The camera that took these images, if names do not say.")
]
KeepCropsFlag = Annotated[bool, typer.Option("--keep-crops", help="Store the pictures in the gallery too.")]
PeopleFilter = Annotated[
    list[str] | None, typer.Option("--person", help="Only this person; may be repeated.")
]
CamerasFilter = Annotated[
    list[str] | None, typer.Option("--in-camera", help="Only entries from this camera; may be repeated.")
]
SinceFilter = Annotated[
    str | None, typer.Option(help="Only entries from this time on, such as 2026-05-31T14:30.")
]
UntilFilter = Annotated[str | None, typer.Option(help="Only entries before this time.")]


def model_for_gallery(model: str | None) -> "Model | None":
    """Open a URL, but pass a name on as it is, so that a gallery keeps to its own copy of that model."""
    return open_model(model) if model and "://" in model else model


def open_gallery(
    path: str, model: str | None = None, create: bool = False, keep_crops: bool = False
) -> "Gallery":
    """Open a gallery from a command's arguments. Unlike `Gallery`, it creates none by default."""
    from reid_zoo.gallery.gallery import Gallery

    return Gallery(path, model_for_gallery(model), create=create, keep_crops=keep_crops)


@contextmanager
def gallery_to_fill(
    path: str, model: str | None, create: bool, keep_crops: bool = False
) -> Iterator["Gallery"]:
    """Open a gallery. If it is new and the command fails before it adds anything, it is deleted again."""
    gallery = open_gallery(path, model, create, keep_crops)
    try:
        yield gallery
    except BaseException:
        gallery.discard_if_new()
        raise


def exit_if_unreadable(errors: list[str], outcome: str) -> None:
    """Name the images that could not be read, and end with a failing status."""
    for error in errors:
        note(error)
    if errors:
        note(f"error: {len(errors):,} of the images could not be read; {outcome}")
        raise typer.Exit(1)
