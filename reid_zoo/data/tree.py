"""A folder or a zip file, seen as one list of image names."""

import os
import zipfile
import zlib
from abc import ABC, abstractmethod
from itertools import takewhile
from pathlib import Path

from reid_zoo.data.images import ImageSource, find_images, is_hidden, is_image_name, warn_unread
from reid_zoo.errors import ReidError

MAX_ZIP_BYTES = 4 * 2**30  # a zip file's images are held in memory


class Tree(ABC):
    """Names are relative, with forward slashes, and `images` is sorted."""

    path: Path
    images: list[str]

    @abstractmethod
    def has(self, name: str) -> bool:
        """Tell whether there is a file of this name, be it an image or not."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Read a file's whole content."""

    @abstractmethod
    def source(self, name: str) -> ImageSource:
        """Give an image in the form that `read_image` takes."""

    def under(self, prefix: str) -> list[str]:
        """The images whose names start with `prefix`, without it."""
        return [name[len(prefix) :] for name in self.images if name.startswith(prefix)]

    def title(self, prefix: str) -> str:
        """What the folder at `prefix` is called."""
        return Path(prefix).name or self.path.name.removesuffix(".zip")


class Folder(Tree):
    """A tree on disk, whose images are passed on as paths and read only when they are needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        start = len(str(path / "x")) - 1
        self.images = sorted(str(image)[start:].replace(os.sep, "/") for image in find_images(path))

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def source(self, name: str) -> Path:
        return self.path / name


class Archive(Tree):
    """A tree in a zip file, whose images are passed on as bytes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._zip = zipfile.ZipFile(path)
        except zipfile.BadZipFile as error:
            raise ReidError(f"{path} is damaged or not a zip file; download or pack it again") from error
        self._members = {
            name: member
            for member in self._zip.infolist()
            if (name := member.filename.replace("\\", "/").removeprefix("./"))  # as tar writes a zip file
            and not any(map(is_hidden, name.split("/")))
        }
        if sum(member.file_size for member in self._members.values()) > MAX_ZIP_BYTES:
            raise ReidError(f"{path} holds over {MAX_ZIP_BYTES >> 30} GB; unpack it and give the folder")
        self.images = sorted(name for name in self._members if is_image_name(name.rpartition("/")[2]))
        warn_unread(sorted(name for name in self._members.keys() - self.images if name[-1] != "/"), path)

    def has(self, name: str) -> bool:
        return name in self._members

    def read(self, name: str) -> bytes:
        try:
            return self._zip.read(self._members[name])
        except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
            raise ReidError(f"cannot read {name} in {self.path}: it is damaged or encrypted") from error

    def source(self, name: str) -> bytes:
        return self.read(name)


def common_folder(names: list[str]) -> str:
    """The deepest folder that holds all these names, with its final slash, or ""."""
    first, last = min(names).split("/")[:-1], max(names).split("/")[:-1]
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return "".join(f"{name}/" for name, _ in shared)


def open_tree(path: Path) -> Tree:
    """List the images of a folder or a zip file."""
    if not path.exists():
        raise ReidError(f"{path} does not exist")
    return Folder(path) if path.is_dir() else Archive(path)
