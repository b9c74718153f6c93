import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from reid_zoo.data import images
from reid_zoo.data.images import find_images, list_images, read_image
from reid_zoo.errors import ImageError, ReidError

RED, BLUE = (200, 30, 30), (30, 30, 200)
PICTURE = np.array([RED] * 64 + [BLUE] * 64, np.uint8)[:, None].repeat(64, axis=1)


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    if kind == "HEIF":  # without registering its plugin, which would hide a fault in ours
        pillow_heif.from_pillow(image).save(buffer, **options)
    else:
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


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_every_format_is_turned_exactly_once(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_shows(read_image(encoded(Image.fromarray(np.rot90(PICTURE)), kind, exif=exif.tobytes())))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_bad_exif_does_not_cost_the_picture():
    rotation_and_text = struct.pack("<HHHIIHHI4sI", 2, 0x112, 3, 1, 6, 282, 2, 3, b"72", 0)
    mistyped = b"Exif\0\0II*\0\x08\0\0\0" + rotation_and_text
    file = encoded(Image.fromarray(np.rot90(PICTURE)), "JPEG", exif=mistyped, quality=95)
    assert_shows(read_image(file))
    assert_shows(read_image(Image.open(io.BytesIO(file))))
    for kind in ("JPEG", "PNG", "WEBP"):
        for junk in (b"Exif\0\0nonsense", mistyped[:12], b"Exif\0\0II*\0\xff\xff\0\0"):
            assert_shows(read_image(encoded(Image.fromarray(PICTURE), kind, exif=junk)))


RAMP = np.linspace(0, 255, 128).round().astype(np.uint8)[:, None].repeat(64, axis=1)


@pytest.mark.parametrize(
    ("kind", "dtype", "offset", "gain"),
    [("PNG", "u2", 0, 16), ("TIFF", "u2", 7500, 2), ("PPM", "u2", 0, 4), ("TIFF", "f4", -5, 0.1)],
)
def test_a_narrow_range_is_stretched_in_spite_of_dead_and_hot_pixels(kind, dtype, offset, gain):
    values = offset + gain * RAMP.astype(dtype)
    values[5, 5:7] = 0, 65535
    assert_shows(read_image(encoded(Image.fromarray(values), kind)), RAMP[..., None].repeat(3, axis=2))


def png(width, height, depth=8, rows=b""):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + zlib.compress(rows)) + chunk(b"IEND")


@pytest.mark.parametrize("gain", [16, 257])
def test_colour_of_12_and_16_bits(gain):
    colours = np.stack([RAMP, RAMP[::-1], RAMP // 2], axis=2)
    rows = b"".join(b"\0" + (row.astype("u2") * gain).astype(">u2").tobytes() for row in colours)
    np.testing.assert_array_equal(read_image(png(64, 128, 16, rows)), colours)


def test_the_limits_admit_a_phone_photo_and_refuse_a_thread():
    photo = encoded(Image.new("L", (6936, 9248), 90), "JPEG")
    assert (read_image(photo, (128, 64)) == 90).all()
    for source in (png(1, 60_000_000), png(70_000, 1), np.zeros((1, 70_000), np.uint8)):
        with pytest.raises(ImageError, match="over the limit"):
            read_image(source)


def test_no_picture_is_skipped_silently(tmp_path, caplog):
    for name in ("a.avif", "b.HEIC", "labels.csv", "Thumbs.db", "README"):
        (tmp_path / name).touch()
    assert len(find_images(tmp_path)) == 2 and not caplog.text
    (tmp_path / "c.jxl").touch(), (tmp_path / "no suffix").touch()
    assert len(find_images(tmp_path)) == 2
    assert "left out 2 of its files" in caplog.text and "c.jxl" in caplog.text


def test_whole_frames_get_one_warning(tmp_path, caplog):
    for name, size in {"crop.jpg": (400, 1000), "a.jpg": (1280, 720), "b.jpg": (640, 480)}.items():
        Image.new("RGB", size).save(tmp_path / name)
    read_image(tmp_path / "crop.jpg", (128, 64)), read_image(tmp_path / "a.jpg")
    assert not caplog.text
    read_image(tmp_path / "a.jpg", (128, 64)), read_image(tmp_path / "b.jpg", (128, 64))
    assert len(caplog.messages) == 1 and "a.jpg looks like a whole frame" in caplog.text


def test_bgr_turns_arrays_only():
    flipped = PICTURE[..., ::-1]
    with_alpha = np.dstack([flipped, PICTURE[..., :1]])
    sources = list_images([flipped, np.stack([flipped] * 2), with_alpha, Image.fromarray(PICTURE)], bgr=True)
    assert [(read_image(source) == PICTURE).all() for source in sources] == [True] * 5


def test_a_disks_own_folders_are_passed_over(tmp_path):
    for folder in ("ann", "lost+found", "$RECYCLE.BIN", "System Volume Information"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "1.jpg").touch()
    assert list_images(tmp_path) == [tmp_path / "ann/1.jpg"]
