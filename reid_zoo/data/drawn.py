"""Drawn pedestrians, so that the demo, the notebooks and the tests need no photograph of anybody."""

import colorsys
import math
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath

Colour = tuple[int, ...]
Point = tuple[float, float]

WIDTH, HEIGHT = 64, 128
_ZOOM = 3  # drawn larger and scaled down, for smooth edges
_CANVAS = (WIDTH * _ZOOM, HEIGHT * _ZOOM)
_SKINS = ((244, 208, 180), (226, 180, 146), (198, 146, 108), (152, 104, 72), (104, 70, 50))
_HAIRS = ((24, 21, 22), (38, 30, 28), (84, 56, 36), (176, 140, 84), (146, 72, 38), (170, 168, 166))
_PLAIN_CLOTH = ((30, 31, 36), (228, 228, 224), (120, 124, 130), (36, 48, 84), (72, 102, 146), (176, 156, 120))


@dataclass(frozen=True)
class _Person:
    skin: Colour
    hair: Colour
    top: Colour
    trim: Colour
    bottom: Colour
    shoes: Colour
    bag: Colour
    head: str
    pattern: str
    legs: str
    carries: str
    long_sleeves: bool
    build: float


def draw_people(
    folder: StrPath, people: int = 24, images: int = 8, cameras: int = 3, seed: int = 0
) -> list[Path]:
    """Draw crops of made-up people, and write them under names such as `p001/c1_001.jpg`.

    Args:
        folder: Where to write.
        people: How many people to draw.
        images: How many crops each person gets, under the cameras in turn.
        cameras: How many cameras there are.
        seed: The same seed always gives the same pictures, and another gives other people and cameras.

    Returns:
        The files' paths, person by person.

    Raises:
        ReidError: If a count is below 1.

    Example:
        >>> paths = draw_people("crops", people=20, images=6)
    """
    if min(people, images, cameras) < 1:
        raise ReidError(
            f"people, images and cameras must be at least 1, not {people}, {images} and {cameras}"
        )
    paths = []
    for number in range(1, people + 1):
        person = invent_person(Random(f"{seed}/person/{number}"))
        home = Path(folder) / f"p{number:03}"
        home.mkdir(parents=True, exist_ok=True)
        for shot in range(images):
            camera = shot % cameras + 1
            picture = _photograph(
                person, Random(f"{seed}/camera/{camera}"), Random(f"{seed}/{number}/{shot}")
            )
            paths.append(home / f"c{camera}_{shot + 1:03}.jpg")
            picture.save(paths[-1], quality=88)
    return paths


def _cloth(chance: Random, plain: float) -> Colour:
    if chance.random() < plain:
        return _lit(chance.choice(_PLAIN_CLOTH), chance.uniform(0.85, 1.1))
    colour = colorsys.hsv_to_rgb(chance.random(), chance.uniform(0.35, 0.85), chance.uniform(0.45, 0.92))
    return _lit(colour, 255)


def _lit(colour: tuple[float, ...], light: float) -> Colour:
    return tuple(min(255, round(channel * light)) for channel in colour)


def invent_person(chance: Random) -> _Person:
    """Choose a person's looks and clothes at random."""
    return _Person(
        skin=chance.choice(_SKINS),
        hair=chance.choice(_HAIRS),
        top=_cloth(chance, plain=0.3),
        trim=_cloth(chance, plain=0.6),
        bottom=_cloth(chance, plain=0.75),
        shoes=_cloth(chance, plain=0.75),
        bag=_cloth(chance, plain=0.5),
        head=chance.choice(("short", "short", "long", "long", "cap")),
        pattern=chance.choice(("plain", "plain", "stripes", "band", "print", "jacket")),
        legs=chance.choice(("trousers", "trousers", "trousers", "shorts", "skirt")),
        carries=chance.choice(("nothing", "nothing", "backpack", "satchel")),
        long_sleeves=chance.random() < 0.45,
        build=chance.uniform(0.9, 1.18),
    )


def _photograph(person: _Person, camera: Random, moment: Random) -> Image.Image:
    """`camera` settles the place, the light and the lens; `moment` the pose and the framing."""
    tint = np.array([camera.uniform(0.92, 1.08) for _ in "rgb"]) * camera.uniform(0.85, 1.1)
    blur = camera.uniform(0.3, 0.7)
    scene = draw_scenery(camera, moment)
    figure = Figure(person, moment).draw()
    if moment.random() < 0.5:
        figure = figure.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    scene.paste(figure, mask=figure)
    small = scene.reduce(_ZOOM).filter(ImageFilter.GaussianBlur(blur))
    grain = np.random.default_rng(moment.getrandbits(32)).normal(0, 3, (HEIGHT, WIDTH, 1))
    pixels = np.asarray(small) * tint * moment.uniform(0.94, 1.06) + grain
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def draw_scenery(camera: Random, moment: Random) -> Image.Image:
    """Draw a wall and paving. `camera` settles the colours, and `moment` the details."""
    wall, ground = (
        _lit(colorsys.hsv_to_rgb(camera.uniform(0.03, 0.6), camera.uniform(0.04, colour), 1), light)
        for colour, light in ((0.3, camera.uniform(100, 190)), (0.14, camera.uniform(120, 185)))
    )
    width, height = _CANVAS
    horizon = round(height * (camera.uniform(0.2, 0.55) + moment.uniform(-0.1, 0.1)))
    scene = Image.new("RGB", _CANVAS, wall)
    pen = ImageDraw.Draw(scene, "RGBA")
    for _ in range(5):  # doors, windows and posts
        left, top = moment.uniform(-40, width), moment.uniform(-60, horizon - 20)
        box = (left, top, left + moment.uniform(8, 70), top + moment.uniform(40, 160))
        pen.rectangle(box, _lit(wall, moment.uniform(0.55, 1.3)))
    pen.rectangle((0, horizon, width, height), ground)
    slant = camera.uniform(-30, 30)
    for y in range(horizon + moment.randrange(30), height + 30, camera.randrange(26, 60)):  # paving
        pen.line((0, y, width, y + slant), _lit(ground, 0.82), 3)
    pen.ellipse((width * 0.14, height * 0.89, width * 0.9, height * 0.99), (0, 0, 0, 70))
    return scene.filter(ImageFilter.BoxBlur(3))


class Figure:
    """One person in mid-stride. Units are pixels of the crop, with x = 0 on the spine."""

    def __init__(self, person: _Person, moment: Random) -> None:
        self.person = person
        self.view = moment.choice(("front", "front", "back", "side"))
        self.stride = math.sin(moment.uniform(0, math.tau))
        self.scale = moment.uniform(0.92, 1.02)
        self.origin = (WIDTH / 2 + moment.uniform(-3, 3), 124 * (1 - self.scale) + moment.uniform(-2, 1))
        self.half = person.build * (8 if self.view == "side" else 11.5)  # half the chest's width
        self.light_seed = moment.getrandbits(32)
        self.layer = Image.new("RGBA", _CANVAS)
        self.pen = ImageDraw.Draw(self.layer)

    def draw(self) -> Image.Image:
        """Draw the person on a transparent canvas that is larger than the crop."""
        in_profile = self.view == "side"
        if in_profile:
            self._arm(-1)
        self._legs()
        self._torso()
        self._bag()
        for side in (1,) if in_profile else (-1, 1):
            self._arm(side)
        self._head()
        return self._shaded()

    def _legs(self) -> None:
        person = self.person
        for side in (-1, 1):
            swing = side * self.stride
            if self.view == "side":
                hip, knee, ankle = (0.0, 68.0), (8 * swing + 2, 92.0), (15 * swing - 1, 117 - 2 * abs(swing))
            else:
                hip, knee, ankle = (side * 5.3, 68), (side * 5.4, 92 + swing), (side * 4.6, 115 + 3.5 * swing)
            light = 0.9 + 0.1 * (side if self.view == "side" else swing)
            cloth, skin = _lit(person.bottom, light), _lit(person.skin, light)
            self._limb(knee, ankle, 4.3, 2.9, cloth if person.legs == "trousers" else skin)
            self._limb(hip, knee, 5.7 * person.build, 4.4, skin if person.legs == "skirt" else cloth)
            toe = (ankle[0] + (6 if self.view == "side" else side), ankle[1] + 4)
            self._limb((ankle[0], ankle[1] + 2), toe, 3.1, 2.7, person.shoes)
        if person.legs == "skirt":
            waist, hem = self.half - 1, self.half + 4
            self._shape([(-waist, 62), (waist, 62), (hem, 89), (0, 91), (-hem, 89)], person.bottom)

    def _torso(self) -> None:
        person, half = self.person, self.half
        self._limb((0, 19), (0, 26), 3, 3.2, _lit(person.skin, 0.85))
        outline = [(3.5, 24.5), (half, 28), (half, 40), (half - 1.2, 54), (half, 68)]
        self._shape([*outline, *((-x, y) for x, y in reversed(outline))], person.top)
        if person.pattern in ("stripes", "band"):
            rows = [(y, y + 3) for y in range(31, 66, 7)] if person.pattern == "stripes" else [(37, 47)]
            for top, bottom in rows:
                self.pen.rectangle([self._at(0.4 - half, top), self._at(half - 0.4, bottom)], person.trim)
        elif person.pattern == "print" and self.view == "front":
            self._oval((0, 42), 6, 7, person.trim)
        elif person.pattern == "jacket" and self.view != "back":
            middle = half - 2.5 if self.view == "side" else 0
            self._shape([(middle + x, y) for x, y in ((-3.5, 27), (3.5, 27), (2, 68), (-2, 68))], person.trim)

    def _arm(self, side: int) -> None:
        person, swing = self.person, -side * self.stride
        if self.view == "side":
            shoulder, elbow, hand = (0.0, 31.0), (5 * swing - 1, 49.0), (11 * swing + 3, 66.0)
        else:
            shoulder, elbow = (side * (self.half - 0.3), 31), (side * (self.half + 3), 49)
            hand = (side * (self.half + 2.8 - swing), 67 - 2 * abs(swing))
        sleeve = _lit(person.top, 0.86)
        self._limb(shoulder, elbow, 3.2, 2.8, person.skin)
        self._limb(elbow, hand, 2.9, 2.2, sleeve if person.long_sleeves else person.skin)
        cuff = elbow if person.long_sleeves else ((shoulder[0] + 2 * elbow[0]) / 3, 42)
        self._limb(shoulder, cuff, 3.8, 3.3, sleeve)
        self._oval((hand[0], hand[1] + 2), 2.3, 3.2, person.skin)

    def _bag(self) -> None:
        colour, half = self.person.bag, self.half
        if self.person.carries == "satchel":
            self._limb((3 - half, 28), (half - 2, 62), 1.1, 1.1, colour)
            self._box((half - 6, 60), (half + 7, 77), colour)
        elif self.person.carries == "backpack" and self.view == "back":
            self._box((-9, 30), (9, 60), colour)
            self._box((-6, 46), (6, 57), _lit(colour, 0.8))
        elif self.person.carries == "backpack" and self.view == "side":
            self._box((-half - 9, 31), (2 - half, 59), colour)
        elif self.person.carries == "backpack":
            for side in (-1, 1):
                self._limb((side * 6.5, 27.5), (side * 8.5, 49), 1.5, 1.2, colour)

    def _head(self) -> None:
        person = self.person
        facing = 2 if self.view == "side" else 0
        if person.head == "long":
            self._box((-7.4, 10), (7.4 - 4 * facing, 37 if self.view == "back" else 29), person.hair)
        self._oval((0, 12.8), 6.9, 8, person.hair)
        if self.view != "back":
            self._oval((facing, 16), 5.3, 6.8, person.skin)
            for x in (4.6,) if facing else (-2.3, 2.3):
                self._oval((x, 14.8), 1, 0.7, _lit(person.skin, 0.4))
            self._oval((2.2 * facing, 19.6), 1.6, 0.5, _lit(person.skin, 0.7))
        if person.head == "cap":
            self.pen.chord([self._at(-7.2, 4), self._at(7.2, 19)], 180, 360, person.trim)
            self._limb((-6, 11.3), (6 + 2.5 * facing, 11.3), 1, 1, _lit(person.trim, 0.75))

    def _shaded(self) -> Image.Image:
        """Darken the figure towards its outline, as a round body is, and crease its clothes."""
        depth = np.asarray(self.layer.getchannel("A").filter(ImageFilter.GaussianBlur(3 * _ZOOM))) / 255
        folds = np.random.default_rng(self.light_seed).normal(1, 0.045, (22, 20)).astype(np.float32)
        light = (0.5 + 0.55 * depth) * np.asarray(Image.fromarray(folds).resize(_CANVAS))
        pixels = np.array(self.layer)
        pixels[..., :3] = (pixels[..., :3] * light[..., None].astype(np.float32)).clip(0, 255)
        return Image.fromarray(pixels)

    def _at(self, x: float, y: float) -> Point:
        return (self.origin[0] + x * self.scale) * _ZOOM, (self.origin[1] + y * self.scale) * _ZOOM

    def _shape(self, points: list[Point], colour: Colour) -> None:
        self.pen.polygon([self._at(*point) for point in points], colour)

    def _oval(self, centre: Point, across: float, down: float, colour: Colour) -> None:
        x, y = centre
        self.pen.ellipse([self._at(x - across, y - down), self._at(x + across, y + down)], colour)

    def _box(self, top_left: Point, bottom_right: Point, colour: Colour) -> None:
        self.pen.rounded_rectangle([self._at(*top_left), self._at(*bottom_right)], 3 * _ZOOM, colour)

    def _limb(self, start: Point, end: Point, thick: float, thin: float, colour: Colour) -> None:
        """A tapering stroke with round ends."""
        angle = math.atan2(end[1] - start[1], end[0] - start[0])
        edges = ((start, thick), (end, thin), (end, -thin), (start, -thick))
        self._shape([(x - r * math.sin(angle), y + r * math.cos(angle)) for (x, y), r in edges], colour)
        self._oval(start, thick, thick, colour)
        self._oval(end, thin, thin, colour)
