"""`serve --gallery`, as programs call it."""

import json
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, unquote

import httpx
import numpy as np
import pytest
from postgresql_server import PASSWORD
from prometheus_client.parser import text_string_to_metric_families
from served import COMMAND_WITHOUT_TENSORFLOW, MARKUP, START, http, serving

from reid_zoo import Gallery
from reid_zoo.serving import schemas
from reid_zoo.serving.repository import Repository
from reid_zoo.serving.served_gallery import ServedGallery
from reid_zoo.serving.workers import QueuedEncoder

WRITES = [
    ("POST", "/entries"),
    ("POST", "/identify?enrol=true&threshold=0"),
    ("POST", "/identify?update=true&threshold=0"),
    *((method, path) for method in ("PATCH", "DELETE") for path in ("/entries/1", "/people/p002")),
]


@pytest.fixture
def api(site):
    with httpx.Client(base_url=site, trust_env=False, timeout=60) as client:
        yield client


def form(*paths):
    return [("image", (path.name, path.read_bytes())) for path in paths]


def as_json(entries):
    return [entry.to_dict() for entry in entries]


def all_pages(api, path, key, **query):
    page = api.get(path, params=query).json()
    return page[key] + (all_pages(api, path, key, **query | {"after": page["next"]}) if page["next"] else [])


def test_searches_answer_as_the_gallery_does(api, gallery, crops):
    for query, options in [
        ({}, {}),
        ({"k": 4, "per_person": True, "fair": False}, {"k": 4, "per_person": True, "fair": False}),
        ({"in_camera": "c2", "person": ["p003", MARKUP]}, {"cameras": "c2", "people": ["p003", MARKUP]}),
        ({"since": START + 1, "until": "2026-05-29T00:00Z"}, {"since": START + 1, "until": START + 12800}),
    ]:
        reply = api.post("/search", params=query | {"camera": 1}, content=crops[2].read_bytes()).json()
        [matches] = gallery.search(crops[2], camera="c1", **options)
        assert matches and reply == {"bits": 256, "matches": as_json(matches)}
        similar = api.get("/entries/3/similar", params=query).json()
        assert similar["matches"] == as_json(gallery.similar(3, **options))
        schemas.Matches.model_validate(similar)


def test_mistakes_are_explained_and_change_nothing(api, gallery, crops):
    image, before = crops[0].read_bytes(), gallery.entries()
    for request, body, status, message in [
        ("POST /search?incamera=c1", image, 400, "did you mean in_camera"),
        ("POST /search?k=0", image, 400, "k: '0' must be 1 or more"),
        ("POST /search?k=many", image, 400, "must be a whole number"),
        ("POST /search?k=1&k=2", image, 400, "only once"),
        ("POST /search?person=", image, 400, "it is empty"),
        ("POST /search?since=noon", image, 400, "is no time"),
        ("POST /search", str(crops[0]), 400, "cannot read"),
        ("POST /search", b"", 400, "holds no image"),
        ("POST /entries?person=a&person=b", image, 400, "2 values for 1 images"),
        ("POST /identify?enrol=true", image, 400, "no calibration"),
        ("GET /healthz?x=1", b"", 400, "takes none"),
        ("GET /people?after=ann", b"", 400, "`next`"),
        ("GET /entries/99/similar", b"", 404, "no entry 99"),
        (f"GET /entries/{2**70}", b"", 400, "or less"),
        ("GET /people/nobody", b"", 404, "no person"),
        ("GET /docs", b"", 404, "no such route"),
        ("DELETE /people/p002?dry_run=true", b"", 400, "takes none"),
        ("DELETE /people/", b"", 404, "no person"),
        ("DELETE /entries", b"", 405, "no such route"),
        ("DELETE /entries/99", b"", 404, "no entry 99"),
        ("PATCH /entries/1", b"{}", 400, "the body must be"),
        ("PATCH /entries/1", b'{"person": " "}', 400, "the body must be"),
        ("PATCH /people/p002", b'{"person": "a", "camera": "b"}', 400, "the body must be"),
    ]:
        reply = api.request(*request.split(), content=body)
        assert reply.status_code == status and message in reply.json()["error"], (request, reply.text)
    assert gallery.entries() == before


def test_a_form_is_added_whole_or_not_at_all(api, gallery, crops):
    whole = api.build_request("POST", "/entries", files=form(*crops[:2]))
    for options in (
        {"files": [*form(crops[0]), ("image", ("bad.jpg", b"junk"))]},
        {"files": form(crops[0]), "data": {"person": "ann"}},
        {"files": form(*[crops[0]] * 257)},
        {"content": whole.read()[:-100], "headers": {"Content-Type": whole.headers["Content-Type"]}},
    ):
        assert api.post("/entries", **options).status_code == 400
    reply = api.post(f"/entries?person=ann&camera=c7&camera=c8&time={START}", files=form(*crops[:2]))
    assert (reply.json(), len(gallery)) == ({"ids": [25, 26]}, 26)
    entry = api.get("/entries/26").json()
    assert entry.items() >= {"person": "ann", "camera": "c8", "source": crops[1].name}.items()
    assert gallery.picture(26) == crops[1].read_bytes()


def test_a_retried_add_does_not_add_twice(api, gallery, crops):
    def add(person="ann", **headers):
        return api.post("/entries", params={"person": person}, content=crops[0].read_bytes(), headers=headers)

    with ThreadPoolExecutor(4) as pool:
        assert [reply.json() for reply in pool.map(add, ["ann"] * 4)] == [{"ids": [25]}] * 4
    assert add("bob").json() == {"ids": [26]}
    key = {"Idempotency-Key": "one more"}
    assert add(**key).json() == add(**key).json() == {"ids": [27]}
    assert add("cy", **key).status_code == 409
    gallery.remove(person="ann")
    assert add().json() == add().json() == {"ids": [28]}


def test_a_track_is_enrolled_once(api, gallery, crops):
    gallery.remove(person="p002")
    path, track = "/identify?enrol=true&threshold=1&camera=c1", form(*crops[4:6])
    assert api.post(path, files=[*track, ("image", ("bad.jpg", b"junk"))]).status_code == 400
    first, second = (api.post(path, files=track).json() for _ in range(2))
    assert (first["status"], first["added"]) == ("enrolled", 2)
    assert (second["status"], second["added"], second["person"]) == ("match", 0, first["person"])


def test_lists_come_in_pages_even_with_names_that_are_not_utf8(api, gallery, crops, tmp_path):
    odd = shutil.copy(crops[0], tmp_path / "caf\udce9.jpg")
    gallery.add([odd, odd], ["caf\udce9", "p002"], "c1", time=[None, START - 1])
    assert all_pages(api, "/entries", "entries", limit=5, in_camera="c2") == as_json(
        gallery.entries(cameras="c2")
    )
    people = all_pages(api, "/people", "people", limit=1)
    assert [(person["name"], person["entries"]) for person in people[:3]] == [
        (MARKUP, 4),
        ("caf\ufffd", 1),
        ("p002", 5),
    ]
    sightings = all_pages(api, "/people/p002", "entries", limit=2)
    assert [entry["id"] for entry in sightings] == [26, 5, 6, 7, 8]
    assert sightings[0]["source"].endswith("caf\ufffd.jpg")
    assert api.post("/search?k=30", content=crops[0].read_bytes()).is_success
    assert api.get("/entries/25/thumbnail").is_success


def test_people_are_named_merged_and_erased_whatever_their_names(api, gallery):
    path = f"/people/{quote(MARKUP, safe='')}"
    assert api.patch("/people/p002", json={"person": MARKUP}).json() == {"relabelled": 4}
    assert api.patch("/entries/1", content=json.dumps({"person": None})).json() == {"relabelled": 1}
    assert api.delete("/entries/2").json() == {"erased": 1}
    assert len(api.get(path).json()["entries"]) == 6
    assert api.delete(path).json() == {"erased": 6}
    assert (gallery.people(), len(gallery)) == (["p003", "p004", "p005", "p006"], 17)


def test_writes_need_the_flag_the_token_and_the_same_site(api, gallery, crops, tmp_path):
    before, token, body = gallery.entries(), "0123456789abcdef", crops[0].read_bytes()
    with serving(tmp_path, gallery=gallery.path, token=token) as url:
        assert http.post(f"{url}/identify", content=body, auth=("", token)).json()["status"] == "uncalibrated"
        for method, path in WRITES:
            assert http.request(method, url + path, content=body).status_code == 401
            reply = http.request(method, url + path, content=body, auth=("", token))
            assert reply.status_code == 403 and "--writable" in reply.text
            assert api.request(method, path, headers={"Origin": "http://site.example"}).status_code == 403
    assert api.get("/entries/1/thumbnail").headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert gallery.entries() == before


def test_only_the_pictures_that_were_added_are_shown(api, gallery, crops, tmp_path):
    gallery.add(
        [shutil.copy(crops[0], tmp_path / "kept.jpg"), shutil.copy(crops[1], tmp_path / "swapped.jpg")]
    )
    shutil.copy(crops[2], tmp_path / "swapped.jpg")
    gallery.add(crops[3].read_bytes(), source=str(crops[3]))
    assert [api.get(f"/entries/{id}/thumbnail").status_code for id in (25, 26, 27)] == [200, 404, 404]


def test_the_server_follows_a_reencoding(api, gallery, tiny_model, crops, tmp_path):
    served = ServedGallery(gallery.path, Repository(tmp_path))
    gallery.reencode(tiny_model)
    for _ in range(2):
        [match] = api.post("/search?k=1", content=crops[5].read_bytes()).json()["matches"]
        assert (match["id"], match["distance"]) == (6, 0)
    assert schemas.Summary(**api.get("/gallery").json()).fingerprint == tiny_model.fingerprint
    served.current().search(crops[0])
    assert isinstance(served.current().model, QueuedEncoder)


def test_images_that_share_a_batch_get_their_own_codes_and_errors(tiny_model, crops):
    queued, images = QueuedEncoder(tiny_model), [b"junk", *crops] * 4
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(lambda image: next(queued.embed_each([image], [None])), images))
    assert all("cannot read" in str(error) for error in results[::25])
    del results[::25]
    np.testing.assert_array_equal(results, np.tile(tiny_model.embed(crops), (4, 1)))


def test_health_and_metrics(api, gallery):
    assert api.get("/healthz").json() == {"status": "ok"}
    api.get("/people/p002"), api.get("/p002")
    text = api.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert [sample.value for sample in samples if sample.name == "reid_zoo_gallery_entries"] == [24]
    requests = {
        (s.labels["route"], s.labels["status"]) for s in samples if s.name == "reid_zoo_requests_total"
    }
    assert requests == {("/healthz", "200"), ("/people/{name}", "200"), ("other", "404")}
    assert api.head("/healthz").is_success
    gallery.path.unlink()
    assert [api.get(path).status_code for path in ("/healthz", "/entries", "/metrics")] == [503, 503, 200]


def test_openapi_types_every_reply(api):
    paths = api.get("/openapi.json").json()["paths"]
    assert {"/search", "/identify", "/entries/{id}/similar", "/people/{name}", "/healthz"} <= paths.keys()
    for operation in (operation for path in paths.values() for operation in path.values()):
        assert "422" not in operation["responses"]
        for kind, content in operation["responses"]["200"]["content"].items():
            assert kind != "application/json" or "$ref" in content["schema"]


def test_the_command_needs_no_export_or_tensorflow_and_shows_no_password(gallery, place, crops, tmp_path):
    if place != gallery.path:
        assert PASSWORD in unquote(place)
        gallery.copy(place)
    command = [*COMMAND_WITHOUT_TENSORFLOW, "serve", "--gallery", place, "--writable", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as child:
        try:
            shown = child.stderr.readline()
            url = shown.split()[-1]
            assert http.post(f"{url}entries", content=crops[0].read_bytes()).json() == {"ids": [25]}
            for path in ("", "gallery", "entries/25/similar", "entries/99/similar", "people/p002", "metrics"):
                reply = http.get(url + path)
                assert reply.is_success == ("99" not in path)
                shown += reply.text
        finally:
            child.send_signal(signal.SIGTERM)
        assert PASSWORD not in unquote(shown + child.stderr.read())
    assert len(Gallery(place)) == 25
