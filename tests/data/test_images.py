import io

import numpy as np
import pytest
from PIL import Image

from reid_zoo.data import images
from reid_zoo.data.images import find_images, list_images, read_image
from reid_zoo.errors import ImageError, ReidError

RED, BLUE = (200, 30, 30), (30, 30, 200)
PICTURE = np.array([RED] * 64 + [BLUE] * 64, np.uint8)[:, None].repeat(64, axis=1)


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def assert_shows(pixels, expected=PICTURE):
    assert pixels.dtype == np.uint8
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).mean() < 3


@pytest.mark.parametrize(
    ("mode", "kind"),
    [*(("RGB", kind) for kind in images.FORMATS), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGBA", "PNG")],
)
def test_every_format_and_mode_gives_the_same_picture(mode, kind):
    assert_shows(read_image(encoded(Image.fromarray(PICTURE).convert(mode), kind)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kind", "options"), [("BMP", {}), ("PNG", {"transparency": b"\xff\x80"})])
def test_palettes(kind, options):
    assert_shows(read_image(encoded(Image.fromarray(PICTURE).quantize(2), kind, **options)))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize(("dtype", "scale"), [(np.uint8, 1), (np.uint16, 257)])
def test_grey_of_8_and_16_bits(kind, dtype, scale):
    grey = Image.fromarray(PICTURE[..., 0].astype(dtype) * scale)
    assert_shows(read_image(encoded(grey, kind)), PICTURE[..., :1].repeat(3, axis=2))


@pytest.mark.parametrize("scale", [1, 16])
def test_exif_rotation_is_undone(scale):
    sideways = Image.fromarray(np.rot90(PICTURE)).resize((128 * scale, 64 * scale), Image.Resampling.NEAREST)
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(sideways, "JPEG", exif=exif, quality=95)
    assert_shows(read_image(data, (128, 64)))
    assert_shows(read_image(Image.open(io.BytesIO(data)), (128, 64)))


@pytest.mark.parametrize("content", [b"", b"not a picture", encoded(Image.fromarray(PICTURE), "JPEG")[:700]])
def test_a_corrupt_file_is_named(tmp_path, content):
    (tmp_path / "bad.jpg").write_bytes(content)
    with pytest.raises(ImageError, match=r"bad\.jpg"):
        read_image(tmp_path / "bad.jpg")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (PICTURE / 255, "already scaled"),
        (PICTURE / 128 - 1, "already scaled"),
        (PICTURE.astype(np.int64), "not uint8"),
        (PICTURE.transpose(2, 0, 1), "shape"),
        (PICTURE[:0], "no pixels"),
    ],
)
def test_wrong_arrays_are_refused(array, cause):
    with pytest.raises(ImageError, match=cause):
        read_image(array)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [8_100, 10_000, 20_000])
def test_an_enormous_image_is_refused_from_its_header(side):
    with pytest.raises(ImageError, match="limit"):
        read_image(encoded(Image.new("1", (side, side)), "PNG")[:200])


def test_folders_skip_litter_and_survive_circular_links(tmp_path):
    wanted = ["a b/é.JPG", "a b/x.jpg.jpg", "z.png"]
    for name in [*wanted, "Thumbs.db", ".DS_Store", "._z.png", "__MACOSX/z.png", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a b/up").symlink_to(tmp_path)
    assert {path.relative_to(tmp_path).as_posix() for path in find_images(tmp_path)} == set(wanted)


def test_one_image_or_many(tmp_path):
    assert len(list_images(PICTURE)) == 1
    assert len(list_images(np.stack([PICTURE] * 3))) == 3
    assert len(list_images([PICTURE, b"x", "a.jpg", Image.new("L", (1, 1))])) == 4
    assert list_images(np.array(["a.jpg", "b.jpg"])) == ["a.jpg", "b.jpg"]
    with pytest.raises(ReidError, match="no images"):
        list_images(tmp_path)
    with pytest.raises(ReidError, match="NoneType"):
        list_images([None])
