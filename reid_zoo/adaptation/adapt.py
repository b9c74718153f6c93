"""`adapt`: fit a model to a site's cameras, from crops that nobody has labelled."""

import logging
import os
from collections import Counter
from pathlib import Path
from typing import Any

from reid_zoo.adaptation.derived import child_card, open_parent
from reid_zoo.adaptation.site_data import outputs_on, pixels_of, spread, usable
from reid_zoo.adaptation.site_statistics import camera_bias, fit_offsets
from reid_zoo.data.cameras import camera_name
from reid_zoo.data.images import Images, describe
from reid_zoo.data.labels import clean
from reid_zoo.data.records import Record, Records, cameras_of
from reid_zoo.errors import ReidError
from reid_zoo.files import StrPath, require_unused
from reid_zoo.retrieval.labelling import list_unlabelled
from reid_zoo.zoo.encoder import Encoder
from reid_zoo.zoo.interface import Labels, per_image

logger = logging.getLogger(__name__)

MIN_IMAGES, MAX_IMAGES = 32, 2000
BATCH_NORM_IMAGES, _BIAS_IMAGES = 512, 256
FITTING_BIAS = 0.07  # below it there is nothing to repair, and estimates would only add their noise


def adapt(
    model: Encoder | StrPath,
    images: Images,
    out: StrPath | None = None,
    *,
    camera: Labels = None,
    camera_folders: bool = False,
    pattern: str | None = None,
    bgr: bool = False,
    seed: int = 0,
) -> Encoder:
    """Fit a model to a site's cameras from crops that nobody has labelled.

    Args:
        model: A zoo name, a saved folder or an `Encoder`.
        images: At least 32 crops of many people. They may include CSVs of path and camera.
        out: A new folder to save the result in.
        camera: One camera for all images, or one for each. By default, from name parts such as c1.
        camera_folders: Whether each image's folder is named after its camera.
        pattern: How to read cameras from the paths, such as "{camera}/**".
        bgr: Whether arrays are in OpenCV's channel order.
        seed: Chooses the sample where there are more than 2,000 images.

    Returns:
        A model with a correction for each camera, or the same weights if they fit already.

    Raises:
        ReidError: There are too few images, `out` is in use, or the model has no weights to change.

    Example:
        >>> model = reid_zoo.adapt("fusion", "crops/", "site_model")
    """
    if out is not None:
        require_unused(Path(out))
    parent = open_parent(model)
    given = _records(images, camera, camera_folders, pattern, bgr)
    sample = usable(spread(given, MAX_IMAGES, lambda record: record.camera, seed))
    if len(sample) < MIN_IMAGES:
        raise ReidError(
            f"adapting takes at least {MIN_IMAGES} different, readable images, and there are {len(sample)}; "
            "a few hundred of many people are better"
        )
    result = _adapted(parent, sample, child_card(parent, out, "adapted"))
    if out is not None:
        result.save(out)
    return result


def _adapted(parent: Encoder, sample: Records, card: dict[str, Any]) -> Encoder:
    cameras = cameras_of(sample)
    bias = camera_bias(outputs_on(parent, sample[:_BIAS_IMAGES]), cameras[:_BIAS_IMAGES])
    needed = bias >= FITTING_BIAS or parent.site is not None  # an adapted model's layers hide its bias
    counts = dict(sorted(Counter(name or "" for name in cameras).items()))
    report = {"images": len(sample), "cameras": counts, "camera_bias": round(bias, 3), "changed": needed}
    if not needed:
        message = "%s already fits these cameras (bias %.2f, below %.2f), so the result keeps its weights."
        logger.warning(message, parent.name, bias, FITTING_BIAS)
        return parent.with_card(name=card["name"], adaptation=report)
    if not any(cameras):
        logger.warning(
            "No image names its camera. With several cameras, the result is better if the names have "
            "c1, c2, ... in them, or with a folder for each and --camera-folders."
        )
    card |= {"adaptation": report}
    if parent.is_imported:  # it has no layers to change
        return parent.with_site(fit_offsets(outputs_on(parent, sample), cameras), card)

    from reid_zoo.adaptation import site_network
    from reid_zoo.training.inference import outputs_of, refit_batch_norms

    network, pixels = site_network.without_projection(parent.to_keras()), pixels_of(sample, parent.input_size)
    refit_batch_norms(network, pixels[:BATCH_NORM_IMAGES])
    return site_network.corrected(network, outputs_of(network, pixels), cameras, card)


def _records(images: Images, camera: Labels, camera_folders: bool, pattern: str | None, bgr: bool) -> Records:
    if camera is not None and camera_folders:
        raise ReidError("give either the cameras or camera_folders, not both")
    found = list_unlabelled(images, pattern, bgr, ("path", "camera"))
    sources, cameras = [source for source, _ in found], [name for _, name in found]
    if camera is not None:
        cameras = per_image(camera, len(sources), "camera")
    elif camera_folders:
        if not all(isinstance(source, str | os.PathLike) for source in sources):
            raise ReidError("images in memory lie in no folder; give their cameras instead of camera_folders")
        cameras = [clean(Path(describe(source)).absolute().parent.name) for source in sources]
    return tuple(
        Record("", camera_name(name or "") or None, describe(source, position), source)
        for position, (source, name) in enumerate(zip(sources, cameras, strict=True))
    )
