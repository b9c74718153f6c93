"""Inputs for interfaces.py, made once and kept: `python benchmarks/workloads.py FOLDER NAME MODEL`."""

import shutil
import sys
from itertools import cycle
from pathlib import Path

import av
import numpy as np
from gallery import grow
from PIL import Image

import reid_zoo
from reid_zoo.data.drawn import draw_people
from reid_zoo.data.drawn_videos import draw_videos, write_video
from reid_zoo.files import staged

DISTINCT = {"crops": 400, "mixed": 400, "photos": 4}
FULL_HD = 1920, 1080


def write_images(folder, kind, count):
    """Drawn people. Photos get a sensor's noise, without which they would be too quick to decode."""
    chance, files = np.random.default_rng(0), []
    for path in draw_people(folder / "drawn", people=-(-min(count, DISTINCT[kind]) // 4), images=4):
        height = int(np.exp(chance.uniform(np.log(64), np.log(1024))))
        size = {"crops": (64, 128), "mixed": (height * 2 // 5, height), "photos": (3024, 4032)}[kind]
        pixels = np.asarray(Image.open(path).resize(size, Image.Resampling.BICUBIC))
        if kind == "photos":
            pixels = (pixels + chance.integers(-6, 7, (*pixels.shape[:2], 1))).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(path, quality=90)
        files.append(path.read_bytes())
    shutil.rmtree(folder / "drawn")
    for number, content in zip(range(count), cycle(files)):
        (folder / f"{number}.jpg").write_bytes(content + b"%d" % number)  # no two files are equal


def write_sequences(folder, kind, people):
    """Two cameras in full HD, which everybody passes twice: as videos or as MOTChallenge folders."""
    for video in draw_videos(folder / "drawn", people, seed=20):
        with av.open(video) as drawn:
            stream, rows = drawn.streams.video[0], np.loadtxt(video.with_suffix(".txt"), int, delimiter=",")
            rows[:, 2:6] *= FULL_HD[0] // stream.codec_context.width
            frames = (frame.reformat(*FULL_HD, "rgb24").to_image() for frame in drawn.decode(stream))
            if kind == "videos":
                write_video(folder / video.name, frames, round(float(stream.average_rate)))
                tracks = folder / f"{video.stem}.txt"
            else:
                (pictures := folder / video.stem / "img1").mkdir(parents=True)
                for number, frame in enumerate(frames, 1):
                    frame.save(pictures / f"{number:06}.jpg", quality=90)
                (tracks := folder / video.stem / "gt/gt.txt").parent.mkdir()
        np.savetxt(tracks, rows, "%d", ",")
    shutil.rmtree(folder / "drawn")


def write_gallery(folder, model, size):
    gallery = reid_zoo.Gallery(folder / "site.gallery", model)
    grow(gallery, size)
    gallery.export(folder / "site.faiss")


if __name__ == "__main__":
    folder, name, model = sys.argv[1:]
    kind, _, count = name.partition("_")
    with staged(Path(folder, name)) as staging:
        staging.mkdir()
        if kind == "gallery":
            write_gallery(staging, model, int(count))
        elif kind == "people":
            draw_people(staging, people=int(count) // 10, images=10)
        elif kind in ("videos", "frames"):
            write_sequences(staging, kind, int(count))
        elif kind == "export":
            reid_zoo.export(model, staging, name="model")
        else:
            write_images(staging, kind, int(count))
