"""The exported decoder against Pillow: the same pixels, or a refusal."""

import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from served import saved

from reid_zoo.data.cameras import camera_name
from reid_zoo.data.images import read_image
from reid_zoo.serving.decoding import decode_images
from reid_zoo.serving.graph import camera_names, pack_bits

SIZE = (128, 64)
XMP = '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="{}"/></x:xmpmeta>'


@pytest.fixture(scope="module")
def decode():
    graph = tf.function(
        lambda files: decode_images(files, SIZE), [tf.TensorSpec((None,), tf.string)], autograph=False
    )
    return lambda *files: graph(tf.constant(files, tf.string)).numpy()


@pytest.fixture(scope="module")
def picture(crops):
    with Image.open(crops[0]) as image:
        return image.resize((70, 150))


def gap(decode, file):
    return np.abs(decode(file)[0].astype(int) - read_image(file, SIZE)).max()


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags.update({0x010F: "maker", 0x0112: orientation, 0x0131: "software"})
    return tags.tobytes()


def text_chunk(kind, key, text, **options):
    chunks = PngImagePlugin.PngInfo()
    getattr(chunks, kind)(key, text, **options)
    return chunks


def png_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def test_a_jpeg_of_the_models_size_is_identical(decode, crops):
    with Image.open(crops[0]) as image:
        assert gap(decode, saved(image.resize(SIZE[::-1]), "JPEG")) == 0


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        *(("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")),
        ("JPEG", "RGB", {"progressive": True, "subsampling": 0}),
        *(("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
        ("PNG", "P", {"transparency": 3}),
        ("PNG", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (70, 150))]}),
        ("BMP", "RGB", {}),
        ("WEBP", "RGB", {}),
        ("WEBP", "RGB", {"lossless": True}),
        ("WEBP", "RGB", {"xmp": XMP.format(1).encode()}),
    ],
)
def test_formats_that_are_read(decode, picture, format, mode, options):
    image = picture.convert(mode)
    if mode in ("RGBA", "LA"):
        image.putalpha(90)
    assert gap(decode, saved(image, format, **options)) <= 1


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
@pytest.mark.parametrize(("offset", "gain"), [(0, 257), (0, 16), (7500, 2), (9000, 0)])
def test_sixteen_bits_are_scaled_alike(decode, picture, mode, offset, gain):
    values = offset + gain * np.atleast_3d(picture.convert(mode)).astype(np.uint16)
    values[3, 3] = 65535
    assert gap(decode, tf.io.encode_png(values).numpy()) <= 1


@given(height=st.integers(1, 500), width=st.integers(1, 500), format=st.sampled_from(["PNG", "BMP", "JPEG"]))
def test_any_size_is_resized_as_pillow_does(decode, picture, height, width, format):
    assert gap(decode, saved(picture.resize((width, height)), format)) <= 1


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("endian", "<>")
def test_every_exif_orientation_is_applied(decode, picture, format, endian):
    for orientation in range(10):
        assert gap(decode, saved(picture, format, exif=exif(orientation, endian))) <= 1, orientation


def test_exif_is_found_only_where_pillow_finds_it(decode, picture):
    turned, png = saved(picture, "JPEG", exif=exif(6)), saved(picture, "PNG")
    segment = turned.index(b"\xff\xe1")
    files = {
        "in a comment": saved(picture, "JPEG", comment=exif(6)),
        "in a second picture": saved(picture, "JPEG") + turned,
        "after padding": turned[:segment] + b"\xff\xff" + turned[segment:],
        "after PNG's pixels": png[:-12] + png_chunk(b"eXIf", exif(6)[6:]) + png[-12:],
        "ahead of XMP": saved(picture, "JPEG", exif=exif(3), xmp=XMP.format(6).encode()),
    }
    assert [name for name, file in files.items() if gap(decode, file) > 1] == []


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("JPEG", {"xmp": XMP.format(6).encode()}),
        ("PNG", {"pnginfo": text_chunk("add_itxt", "XML:com.adobe.xmp", XMP.format(6), zip=True)}),
        (
            "PNG",
            {"pnginfo": text_chunk("add_text", "Raw profile type exif", f"\n\n\n{exif(6).hex()}", zip=True)},
        ),
    ],
)
def test_an_orientation_outside_exif_is_refused(decode, picture, format, options):
    file = saved(picture, format, **options)
    assert read_image(file).shape == (70, 150, 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="image 0: its metadata may rotate it"):
        decode(file)


@pytest.mark.parametrize(
    ("format", "mode"), [("BMP", "P"), ("BMP", "1"), ("TIFF", "RGB"), ("GIF", "P"), ("AVIF", "RGB")]
)
def test_other_formats_are_refused_by_position(decode, picture, format, mode):
    with pytest.raises(tf.errors.InvalidArgumentError, match="image 1: it is none of"):
        decode(saved(picture, "PNG"), saved(picture.convert(mode), format))


def test_webp_with_alpha_or_animation_is_refused(decode, picture):
    clear = picture.copy()
    clear.putalpha(90)
    animated = saved(picture, "WEBP", save_all=True, append_images=[picture.rotate(90)])
    for file in (saved(clear, "WEBP"), animated):
        with pytest.raises(tf.errors.InvalidArgumentError):
            decode(file)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "WEBP"])
def test_a_cut_file_is_refused(decode, picture, format):
    file = saved(picture, format, exif=exif(6))
    for length in (0, 2, 14, 31, 60, len(file) // 2):
        with pytest.raises(tf.errors.InvalidArgumentError):
            decode(file[:length])


def test_too_many_pixels_are_refused_from_the_header_alone(decode, picture):
    def patched(file, at, content):
        return file[:at] + content + file[at + len(content) :]

    jpeg, side = saved(picture, "JPEG"), 9000
    files = [
        patched(jpeg, jpeg.index(b"\xff\xc0") + 5, struct.pack(">HH", side, side)),
        patched(saved(picture, "PNG"), 16, struct.pack(">II", side, side)),
        patched(saved(picture, "PNG"), 16, struct.pack(">II", 10**7, 1)),
        patched(saved(picture, "PNG"), 16, b"\xff" * 8),
        patched(saved(picture, "BMP"), 18, struct.pack("<ii", side, -side)),
        patched(saved(picture, "WEBP"), 26, struct.pack("<HH", side, side)),
        patched(saved(picture, "WEBP", lossless=True), 21, struct.pack("<I", side << 14 | side)),
        patched(saved(picture, "WEBP", exif=exif(1)), 24, side.to_bytes(3, "little") * 2),
    ]
    for file in files:
        with pytest.raises(tf.errors.InvalidArgumentError, match="over the limit"):
            decode(file)


def test_no_images(decode):
    assert decode().shape == (0, *SIZE, 3)


def test_bits_are_packed_as_numpy_does():
    bits = np.unpackbits(np.array([range(256), [0] * 256], np.uint8), axis=1)
    assert list(pack_bits(tf.constant(bits > 0)).numpy()) == [bytes(range(256)), bytes(256)]


def test_cameras_are_spelled_as_camera_name_does():
    prefixes = ("", "c", "C", "cam", "Cam_", "camera ", "CAMERA-", "c_", "door ", " c")
    numbers = ("", "0", "1", "007", "1234", "12345", "000012", "1s2", "1S2", "1x", "1 ")
    labels = [prefix + number for prefix in prefixes for number in numbers]
    assert [name.decode() for name in camera_names(labels).numpy()] == [
        camera_name(label) for label in labels
    ]
