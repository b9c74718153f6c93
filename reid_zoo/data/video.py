"""Chosen frames of a video file or a folder of numbered images, one at a time."""

import configparser
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from reid_zoo.data.images import MAX_PIXELS, Pixels, find_images, read_image
from reid_zoo.errors import ReidError

# Playlists and lists of files are videos to FFmpeg too, and would have it open what they name.
_SELF_CONTAINED = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dhav,h264,hevc,m4v,mjpeg,yuv4mpegpipe",
    "protocol_whitelist": "none",
}


class Video:
    """A video file. Its frames count from 1, in the order in which they are shown.

    Raises:
        ReidError: If the file is no video, or is one that refers to other files.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open() as stream:
            rate = stream.average_rate or stream.guessed_rate
            self.rate = float(rate) if rate else None
            # A header's count can be missing or wrong, and packets are counted much faster than decoded.
            self._length = sum(packet.size > 0 for packet in stream.container.demux(stream))  # type: ignore[attr-defined]
        height, width = next(self.read([1])).shape[:2]
        self.size = width, height

    def lacks(self, frame: int) -> str | None:
        """Why there is no such frame, or None if there is."""
        if frame < 1:
            return f"the frames of {self.path} count from 1; add 1 to every frame number"
        if frame > self._length:
            return f"{self.path} ends at frame {self._length}; give the video that the tracker saw"
        return None

    def read(self, frames: Sequence[int]) -> Iterator[Pixels]:
        """These frames, which must be in rising order, as upright RGB."""
        with self._open() as stream:
            stream.codec_context.thread_type = "AUTO"
            decoded = enumerate(stream.container.decode(stream), 1)  # type: ignore[attr-defined]
            for wanted in frames:
                frame = next((frame for number, frame in decoded if number == wanted), None)
                if frame is None:
                    raise ReidError(f"{self.path} is damaged: it cannot be decoded as far as frame {wanted}")
                yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))

    @contextmanager
    def _open(self) -> Iterator["av.VideoStream"]:
        try:
            with (
                self.path.open("rb") as file,
                av.open(file, "r", container_options=_SELF_CONTAINED) as container,
            ):
                if not container.streams.video or container.streams.video[0].codec_context is None:
                    raise ReidError(f"{self.path} holds no video that can be decoded")
                container.streams.video[0].codec_context.options = {"max_pixels": str(MAX_PIXELS)}
                yield container.streams.video[0]
        except av.FFmpegError as error:
            raise ReidError(
                f"cannot read {self.path}: it is damaged, or no video in one file such as MP4, MKV or AVI"
            ) from error


class FrameFolder:
    """A MOTChallenge folder's `img1`, in which the number that ends an image's name is its frame."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: dict[int, Path] = {}
        for file in find_images(path):
            number = re.search(r"\d+$", file.stem)
            if number and (twin := self._files.setdefault(int(number[0]), file)) != file:
                raise ReidError(f"{twin} and {file} are both frame {int(number[0])}; keep one")
        if not self._files:
            raise ReidError(f"{path} holds no frames; expected images such as 000001.jpg")
        height, width = read_image(self._files[min(self._files)]).shape[:2]
        self.size = width, height
        self.rate = _frame_rate(path.parent / "seqinfo.ini")

    def lacks(self, frame: int) -> str | None:
        """Why there is no such frame, or None if there is."""
        if frame in self._files:
            return None
        return f"{self.path} has no image such as {frame:06}.jpg; add it, or delete that frame's rows"

    def read(self, frames: Sequence[int]) -> Iterator[Pixels]:
        """These frames as RGB."""
        return (read_image(self._files[frame]) for frame in frames)


def _frame_rate(path: Path) -> float | None:
    settings = configparser.ConfigParser()
    try:
        settings.read(path, encoding="utf-8-sig")
        return settings.getfloat("Sequence", "frameRate", fallback=None) or None
    except (configparser.Error, ValueError) as error:
        raise ReidError(
            f"{path} is damaged; expected a line such as frameRate=30 below [Sequence]"
        ) from error
