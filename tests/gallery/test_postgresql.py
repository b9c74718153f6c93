"""What holds only of a gallery in PostgreSQL. The other files here test both stores alike."""

import os
import pickle
import shutil
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import yaml
from postgresql_server import PASSWORD
from sites import Mirror, crowd, random_codes, site

from reid_zoo import Gallery, ReidError
from reid_zoo.data.drawn import draw_people
from reid_zoo.gallery import indexing
from reid_zoo.gallery.postgresql import connections, search, tables
from reid_zoo.gallery.postgresql.address import parse_address
from reid_zoo.gallery.store import StoreError


@pytest.fixture
def gallery(postgresql, tiny_model):
    return Gallery(postgresql.url(), tiny_model)


@pytest.fixture
def db(postgresql, gallery):
    with postgresql.connect(gallery.path.schema) as db:
        yield db


def test_searches_give_exactly_what_a_file_s_do(gallery, tmp_path, tiny_model):
    codes, people, cameras = site(150, 5, bias=1)
    cameras = np.where(people == 3, "rare", np.where(people % 7 == 0, None, cameras))
    both = gallery, Gallery(tmp_path / "g", tiny_model)
    for part in np.array_split(np.arange(len(codes)), 2):
        for each in both:
            each.add_codes(codes[part], each.fingerprint, people[part], cameras[part], time=part)
            each.remove(part[::9] + 1)
        for per_person, filters in product((False, True), ({}, {"cameras": "c2", "since": 300})):
            found = [each.search_codes(codes[::97], 12, per_person=per_person, **filters) for each in both]
            assert found[0] == found[1]
    assert gallery.search_codes(codes[::97]) != gallery.search_codes(codes[::97], fair=False)


def test_a_fast_search_uses_the_index_and_finds_k_wherever_there_are_k(postgresql, tiny_model, monkeypatch):
    long_model = type("Long", (Mirror,), {"bits": 2048})(tiny_model)
    monkeypatch.setattr(search, "INDEXED_FROM", 1000)
    monkeypatch.setattr(search, "SHORTLIST", 40)
    monkeypatch.setattr(search, "_GRAPH_COST", 1e-9)
    # The planner may use nothing but the graph, whose scan gives up after a few hundred entries.
    options = "-c%20hnsw.max_scan_tuples%3D200%20-c%20enable_sort%3Doff"
    gallery = Gallery(f"{postgresql.url()}&options={options}", long_model)
    (codes, people), number = crowd(150, 20, long_model.bits), np.arange(3000)
    gallery.add_codes(
        codes[:2900], gallery.fingerprint, people[:2900], number[:2900] % 2, time=number[:2900] % 100
    )
    gallery.preload(exact=False)
    gallery.add_codes(codes[2900:], gallery.fingerprint, people[2900:], number[2900:] % 2)
    gallery.remove(person=0)
    queries = codes[::150] ^ (random_codes(20, long_model.bits) & 1)
    for filters in ({}, {"cameras": 1}, {"until": 1}, {"people": [7, 149]}, {"per_person": True}):
        exact, fast = (gallery.search_codes(queries, exact=choice, **filters) for choice in (True, False))
        assert [len(matches) for matches in fast] == [10] * 20
        assert np.mean([len({*a} & {*b}) for a, b in zip(exact, fast, strict=True)]) > 9.5
    assert len(gallery.search_codes(queries[0], 5000, exact=False)[0]) == 2980

    with monkeypatch.context() as patch:  # at its true cost, the graph is not asked for 1% of the entries
        patch.setattr(search, "_GRAPH_COST", 30)
        patch.delattr(search.Search, "_shortlist")
        assert gallery.search_codes(queries, exact=False, until=1) == gallery.search_codes(queries, until=1)

    gallery.close()  # a connection reports its statistics as it ends
    with postgresql.connect(gallery.path.schema) as db:
        scans = "SELECT FROM pg_stat_user_indexes WHERE indexrelid = %s::regclass AND idx_scan >= 20"
        assert any(db.execute(scans, [search.INDEX]).rowcount or time.sleep(0.1) for _ in range(300))


def test_an_index_is_built_again_after_an_interrupted_build_or_reencoding(gallery, db, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "INDEXED_FROM", 1)
    crops, valid = draw_people(tmp_path, people=2, images=2), "SELECT FROM pg_index WHERE indisvalid AND"
    gallery.add(crops)
    for spoil in (
        lambda: db.execute(
            "UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'entries_prefix'::regclass"
        ),
        lambda: gallery.reencode(gallery.model),
    ):
        gallery.preload(exact=False)
        spoil()
        for _ in "12":
            assert gallery.search(crops[1], exact=False)[0][0].id == 2
        assert db.execute(f"{valid} indexrelid = 'entries_prefix'::regclass").rowcount


def test_dropped_connections_are_made_again_and_threads_share_a_few(gallery, db, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 3)
    gallery = Gallery(gallery.path)
    own = "FROM pg_stat_activity WHERE application_name = 'reid_zoo'"
    for count in (40, 80):
        db.execute(f"SELECT pg_terminate_backend(pid, 60000) {own}")
        with ThreadPoolExecutor(10) as threads:
            list(threads.map(lambda code: gallery.add_codes(code, gallery.fingerprint), random_codes(40)))
        assert len(gallery) == count
        assert 0 < db.execute(f"SELECT {own}").rowcount <= 3


def test_a_writer_blocks_no_reader_and_a_long_wait_is_named(gallery):
    impatient = Gallery(gallery.path, timeout=0.05)
    with gallery._session.transaction(write=True) as transaction:
        transaction.set_meta(size=7)
        assert len(impatient) == 0
        with pytest.raises(StoreError, match="keeps it locked"):
            impatient.add_codes(random_codes(1), gallery.fingerprint)


def test_another_machine_s_file_of_the_same_path_replaces_no_entry(gallery, tmp_path, monkeypatch):
    pictures, path = draw_people(tmp_path / "people", people=1, images=4), tmp_path / "latest.jpg"

    def index_on(host, into, picture):
        for module in (indexing, tables):
            monkeypatch.setattr(module, "this_host", lambda: host)
        into.index(shutil.copy(picture, path))
        return [entry.id for entry in into.entries()]

    assert index_on(b"gate", gallery, pictures[0]) == [1]
    assert index_on(b"lobby", gallery, pictures[1]) == [1, 2]
    assert index_on(b"gate", gallery, pictures[2]) == [2, 3]
    assert index_on(b"lobby", gallery.copy(tmp_path / "g"), pictures[3]) == [3, 4]


def test_what_is_erased_is_in_no_table_and_after_a_full_vacuum_in_no_table_s_file(
    gallery, db, postgresql, tmp_path
):
    (crop,), codes = draw_people(tmp_path, people=1, images=1, seed=99), random_codes(2, seed=99)
    gallery.keep_crops = True
    gallery.add(crop, "SECRET name", "SECRET camera", key="SECRET key")
    gallery.add_codes(codes, gallery.fingerprint, ["SECRET name", "public"], source=["SECRET source", ""])
    db.execute("ANALYZE people, cameras, entries, crops")
    traces = [b"SECRET", codes[0].tobytes(), crop.read_bytes()[700:760], str(crop).encode()]

    def on_disk():
        db.execute("CHECKPOINT")
        content = b"".join(file.read_bytes() for file in (postgresql.folder / "data/base").glob("*/*"))
        return [trace in content for trace in traces]

    assert all(on_disk())
    assert gallery.remove(person="SECRET name") == 2
    db.execute("VACUUM FULL people, cameras, entries, crops")
    assert not any(on_disk())
    assert gallery.people() == ["public"]


def test_newer_formats_and_other_programs_tables_are_refused(gallery, db, postgresql, tiny_model):
    db.execute("UPDATE meta SET json = '2' WHERE key = 'format'")
    with pytest.raises(ReidError, match="format 2, newer than 1"):
        Gallery(gallery.path)
    db.execute("CREATE SCHEMA shop; CREATE TABLE shop.people (name text)")
    with pytest.raises(ReidError, match="holds no gallery"):
        Gallery(postgresql.url("shop"), tiny_model)


def test_a_user_who_only_owns_the_database_is_told_what_to_ask_for(db, postgresql, tiny_model):
    db.execute("CREATE USER plain PASSWORD 'x'")
    db.execute("CREATE DATABASE site OWNER plain")
    url = postgresql.url("reid_zoo", "site", "plain", "x")
    with pytest.raises(StoreError, match="administrator must run CREATE EXTENSION vector"):
        Gallery(url, tiny_model)
    with postgresql.connect(database="site") as administrator:
        administrator.execute("CREATE SCHEMA extensions; GRANT USAGE ON SCHEMA extensions TO plain")
        administrator.execute("CREATE EXTENSION vector SCHEMA extensions")
    gallery = Gallery(url, tiny_model)
    assert gallery.similar(*gallery.add_codes(random_codes(1), gallery.fingerprint))[0].distance == 0
    assert gallery.path.name == "site"


def test_the_compose_file_s_replicas_serve_the_gallery_that_it_creates(postgresql, gallery):
    file = Path(__file__).parents[2] / "serving/compose.postgresql.yaml"
    services = yaml.safe_load(file.read_text())["services"]
    _, *arguments, url = services["create"]["command"]
    assert [url in services[name]["command"] for name in ("replica1", "replica2")] == [True, True]
    assert parse_address(url).parameters == {"user": "reid", "host": "database", "dbname": "reid"}
    assert (
        services["create"]["environment"]["PGPASSWORD"]
        == services["database"]["environment"]["POSTGRES_PASSWORD"]
    )
    printed = subprocess.check_output(
        [sys.executable, *arguments, gallery.path], env=os.environ | {"PGPASSWORD": PASSWORD}
    )
    assert printed.decode().strip() == repr(gallery)


def test_the_path_opens_the_gallery_again_but_shows_no_password(gallery, postgresql):
    assert "hunter2" not in f"{gallery!r} {gallery.path} {gallery.path!r} {gallery.info()}"
    assert len(Gallery(pickle.loads(pickle.dumps(gallery.path)))) == 0
    as_option = f"postgres:///postgres?host={postgresql.folder}&user=reid&password=hunter2%40/%25?%26secret"
    assert Gallery(f"{as_option}&schema={gallery.path.schema}").path == gallery.path


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("postgresql://reid:hunter2@{}/postgres", "password authentication failed"),
        ("postgresql://reid@{}/postgres?password=hunter2", "password authentication failed"),
        ("postgresql://reid:hunter2@{}:1/postgres", "check the server"),
        ("postgresql://reid:x@hunter2@{}/postgres", "cannot read"),
        ("postgresql://reid:1/hunter2@{}/postgres", "cannot read"),
        ("postgresql://reid:hunter2%zz@{}/postgres", "cannot read"),
        ("postgresql://reid:hunter2%ff@{}/postgres", "cannot read"),
        ("postgresql://{}:hunter2/postgres", "cannot read"),
        ("postgresql://{}?password=x@hunter2", "cannot read"),
        ("postgresql://{}/postgres?password=x&hunter2=y", "cannot read"),
        ("postgresql://reid:hunter2@{}/postgres?schema=a;b", "small letters"),
        ("postgresql+psycopg://reid:hunter2@{}/postgres", "a file or a URL"),
        ("host={} password=hunter2", "a file or a URL"),
        (Path("postgresql://reid:hunter2@{}/postgres"), "never as a Path"),
    ],
    ids=str,
)
def test_a_wrong_url_gets_one_line_without_its_password(postgresql, tmp_path, monkeypatch, form, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ReidError, match=message) as error:
        Gallery(type(form)(str(form).format(str(postgresql.folder).replace("/", "%2F"))))
    assert "\n" not in str(error.value)
    assert "hunter2" not in "".join(traceback.format_exception(error.value))
    assert not list(tmp_path.iterdir())
