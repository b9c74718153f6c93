import numpy as np
import pytest
from served import MARKUP, START, serving

from reid_zoo import Gallery
from reid_zoo.data.drawn import draw_people
from reid_zoo.zoo.site import SiteCorrection


@pytest.fixture(scope="session")
def crops(tmp_path_factory):
    """JPEG files of six drawn people under two cameras."""
    return draw_people(tmp_path_factory.mktemp("crops"), people=6, images=4, cameras=2, seed=5)


@pytest.fixture(scope="session")
def site_model(tiny_model):
    """The tiny model with corrections large enough that each camera's codes differ from the others'."""
    random = np.random.default_rng(0)
    size = np.abs(next(tiny_model.outputs([np.full((128, 64, 3), 60, np.uint8)]))).mean()
    offsets, scales = random.normal(0, size, (3, 256)), random.uniform(0.5, 2, (3, 256))
    site = SiteCorrection(("c1", "front door"), offsets, scales)
    return tiny_model.with_site(site, {})


@pytest.fixture(scope="session")
def exports(tmp_path_factory, tiny_model, site_model):
    """A base folder with tiny/1 and site/1. Tests that change an export copy it first."""
    from reid_zoo.serving.export import export  # only now, since the gallery's tests need no TensorFlow

    base = tmp_path_factory.mktemp("savedmodels")
    export(tiny_model, base)
    export(site_model, base, "site")
    return base


@pytest.fixture(scope="session")
def server(exports):
    with serving(exports) as url:
        yield url


@pytest.fixture
def gallery(tmp_path, site_model, crops):
    """The crops, an hour apart. The first person's name is markup, and the others are p002 to p006."""
    gallery = Gallery(tmp_path / "site.gallery", site_model)
    people = [path.parent.name.replace("p001", MARKUP) for path in crops]
    gallery.add(crops, people, time=[START + 3600 * n for n in range(len(crops))])
    return gallery


@pytest.fixture
def site(gallery, tmp_path):
    """The URL of a server that may change the gallery."""
    with serving(tmp_path / "no exports", gallery=gallery.path, writable=True, keep_crops=True) as url:
        yield url
