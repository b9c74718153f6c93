"""An encoder that the user wrote is refused when it would make everybody match, and only then."""

import numpy as np
import pytest
from labelled import pixels, site
from sites import Mirror

from reid_zoo import Gallery, ImageEncoder, ReidError, cluster
from reid_zoo.codes import normalize


class Shifted(ImageEncoder):
    """Its features tell people apart, but `shift` may decide all their signs."""

    name, bits, fingerprint = "shifted", 256, "shifted-1"

    def __init__(self, model, shift):
        self.model, self.shift = model, shift

    def embed_each(self, sources, cameras):
        return (normalize(x + self.shift) for x in self.model.embed_each(sources, cameras))


@pytest.mark.parametrize("shift", [2, np.resize([2, -2], 256)], ids=["positive", "uncentred"])
def test_codes_that_are_alike_are_neither_stored_nor_grouped(tiny_model, tmp_path, shift):
    encoder, crops = Shifted(tiny_model, shift), site(tmp_path / "crops")
    bad, good = Gallery(tmp_path / "bad", encoder), Gallery(tmp_path / "good", tiny_model)
    good.index(crops)
    for job in (encoder.encode, bad.add, bad.index, lambda crops: cluster(crops, model=encoder)):
        with pytest.raises(ReidError, match="nearly the same code"):
            job(crops)
    with pytest.raises(ReidError, match="nearly the same code"):
        good.reencode(encoder)
    assert not len(bad) and good.model.fingerprint == tiny_model.fingerprint
    assert encoder.embed(crops).shape == (16, 256)  # as floats they are good


def test_images_that_come_one_at_a_time_are_examined_together(tiny_model):
    encoder = Shifted(tiny_model, np.resize([2, -2], 256))
    with pytest.raises(ReidError, match="nearly the same code"):
        for person in range(8):
            encoder.encode(pixels(person))


def test_a_sound_encoder_sees_only_the_callers_images(tiny_model, tmp_path):
    Gallery(tmp_path / "g", mirror := Mirror(tiny_model)).add([pixels(person) for person in range(20)])
    assert len(mirror.cameras_seen) == 20


def test_copies_of_one_picture_are_no_fault_of_the_encoder(tiny_model):
    assert len(Mirror(tiny_model).encode([pixels("ann")] * 20)) == 20


def test_a_malformed_embedding_is_refused_however_late_it_comes(tiny_model):
    encoder = Shifted(tiny_model, 0)
    encoder.encode([pixels(person) for person in range(20)])
    encoder.shift = np.nan
    with pytest.raises(ReidError, match="finite vector of 256 values"):
        encoder.encode(pixels("ann"))
