import pytest


@pytest.fixture(autouse=True)
def unprobed(monkeypatch):
    """These tests count what their stand-in encoders see. tests/zoo checks that a gallery probes one."""
    monkeypatch.setattr("reid_zoo.gallery.gallery.require_distinct_codes", lambda encoder: None)
