"""Videos of drawn pedestrians, with the MOT files that a tracker would write for them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random

import av
from PIL import Image, ImageDraw

from reid_zoo.data.drawn import HEIGHT, WIDTH, Figure, draw_scenery, invent_person
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath

_SIZE, _RATE = (480, 270), 10
_CROSSING, _INTERVAL = 24, 8  # the frames that a walk takes, and those between two people's entries
_POSES = 4


def draw_videos(
    folder: StrPath, people: int = 8, cameras: int = 2, visits: int = 2, seed: int = 0
) -> dict[Path, dict[int, int]]:
    """Write `cam1.mp4`, `cam1.txt` and so on. Everybody walks past each camera, as a new track each time.

    Args:
        folder: Where to write.
        people: How many people there are. A seed gives the same people as in `draw_people`.
        cameras: How many videos to draw.
        visits: How often each person walks past each camera.
        seed: The same seed always gives the same videos.

    Returns:
        For each video, the truth: the person, from 1, that each track shows.

    Raises:
        ReidError: If a count is below 1, or a file would be overwritten.

    Example:
        >>> reid_zoo.link(list(draw_videos("videos")), out="linked")
    """
    if min(people, cameras, visits) < 1:
        raise ReidError(
            f"people, cameras and visits must be at least 1, not {people}, {cameras} and {visits}"
        )
    truth: dict[Path, dict[int, int]] = {}
    for camera in range(1, cameras + 1):
        video, chance = Path(folder) / f"cam{camera}.mp4", Random(f"{seed}/camera/{camera}")
        if video.exists() or video.with_suffix(".txt").exists():
            raise ReidError(f"{video} or its MOT file already exists; choose another folder")
        video.parent.mkdir(parents=True, exist_ok=True)
        order = chance.sample(range(1, people + 1), people) * visits
        rows: list[str] = []
        write_video(video, _film(order, people, seed, chance, rows), _RATE)
        video.with_suffix(".txt").write_text("".join(rows))
        truth[video] = dict(enumerate(order, 1))
    return truth


def write_video(path: StrPath, frames: Iterable[Image.Image], rate: int) -> None:
    """Write frames of one even size as H.264."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", rate, {"preset": "superfast", "threads": "1"})
        for number, frame in enumerate(frames):
            if not number:
                stream.codec_context.width, stream.codec_context.height = frame.size
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def _square(chance: Random) -> Image.Image:
    """Paving, below a strip of wall."""
    width, height = _SIZE
    scene = Image.new("RGB", _SIZE, tuple(chance.randrange(135, 160) for _ in "rgb"))
    pen = ImageDraw.Draw(scene, "RGBA")
    for left in range(-width, 2 * width, 60):
        pen.line((width / 4 + left / 2, 0, left, height), (0, 0, 0, 30))
    wall = draw_scenery(chance, chance)
    scene.paste(wall.resize((width, height // 4), box=(0, 0, wall.width, wall.height // 8)))
    return scene


def _film(order: list[int], people: int, seed: int, chance: Random, rows: list[str]) -> Iterator[Image.Image]:
    """The frames in which these people walk past in turn. Their boxes are appended to `rows`."""
    scene = _square(chance)
    interval = max(_INTERVAL, -(-_CROSSING // people))  # nobody enters again while still in view
    walks = []
    for number in order:
        person = invent_person(Random(f"{seed}/person/{number}"))
        poses = [Figure(person, chance).draw().resize((WIDTH, HEIGHT)) for _ in range(_POSES)]
        walks.append((chance.randrange(_SIZE[1] // 4, _SIZE[1] - HEIGHT), chance.random() < 0.5, poses))
    back_to_front = sorted(range(len(order)), key=lambda track: walks[track][0])
    for frame in range((len(order) - 1) * interval + _CROSSING):
        picture = scene.copy()
        for track in back_to_front:
            if 0 <= (step := frame - track * interval) < _CROSSING:
                top, leftwards, poses = walks[track]
                left = (_SIZE[0] - WIDTH) * (_CROSSING - step if leftwards else step) // _CROSSING
                pose = poses[step * _POSES // _CROSSING]
                picture.paste(pose, (left, top), pose)
                rows.append(f"{frame + 1},{track + 1},{left},{top},{WIDTH},{HEIGHT},1,-1,-1,-1\n")
        yield picture
