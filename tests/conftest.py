import os
from pathlib import Path

import pytest
from hypothesis import settings

import reid_zoo

os.environ["REID_ZOO_PRECISION"] = "float32"  # the same numbers on processors with and without bfloat16
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def pku():
    """Real images of 74 people under two cameras, as PERSON/cCAMERA_ORIENTATION.png."""
    folder = Path(__file__).parents[2] / "shared/data/pku-reid"
    if not folder.is_dir():
        pytest.skip("PKU-Reid is not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def market():
    folder = Path.home() / "datasets/Market-1501-v15.09.15"
    if not folder.is_dir():
        pytest.skip("Market-1501 is not in ~/datasets")
    return folder


@pytest.fixture(scope="session")
def tiny_model():
    """A real Encoder of 256 bits that describes the colours of eight stripes. Its files are fixed."""
    return reid_zoo.load(Path(__file__).parent / "fixtures/tiny_model")


@pytest.fixture(scope="session")
def postgresql():
    from postgresql_server import Server, find_programs

    if not (programs := find_programs()):
        pytest.skip("PostgreSQL's programs, with pgvector, are not on PATH")
    # Without fsync it still survives being killed, though not a power cut.
    yield (server := Server(programs, "fsync=off"))
    server.remove()


@pytest.fixture(params=["sqlite", "postgresql"])
def place(request, tmp_path):
    """Where a new gallery can be made. A test that uses it runs on each store."""
    if request.param == "sqlite":
        return tmp_path / "site.gallery"
    return request.getfixturevalue("postgresql").url()
