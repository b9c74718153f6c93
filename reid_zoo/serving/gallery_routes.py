"""A gallery over HTTP: JSON for programs, and a page for people. Docstrings here go into OpenAPI."""

import secrets
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import ValidationError

from reid_zoo.errors import ImageError, ReidError
from reid_zoo.gallery.entries import MAX_ID, Entry, Match
from reid_zoo.gallery.identification import Identification
from reid_zoo.pages.render import render
from reid_zoo.serving import schemas
from reid_zoo.serving.bodies import Upload, read_body, read_uploads
from reid_zoo.serving.protocol import HttpError
from reid_zoo.serving.replies import Reply
from reid_zoo.serving.served_gallery import ServedGallery

_MAX_RELABELLING = 2**12  # bytes, so that the name still fits into a URL

# Routes give a `Reply`, and `response_model` only describes it: pydantic refuses text that is not UTF-8.
router = APIRouter()


async def _served(request: Request) -> ServedGallery:
    return request.app.state.gallery


async def _check_writable(request: Request) -> None:
    if not request.app.state.writable:
        raise HttpError(403, "this server only reads the gallery; to change it, start it with --writable")


async def _check_identify(request: Request, query: Annotated[schemas.IdentifyQuery, Query()]) -> Any:
    if query.enrol or query.update:
        await _check_writable(request)
    return query


async def _read_name(request: Request) -> str | None:
    async with read_body(request) as body:
        try:
            return schemas.Relabelling.model_validate_json(body[:_MAX_RELABELLING]).person
        except ValidationError as error:
            raise ReidError(
                'the body must be {"person": "NAME"}, or {"person": null} for no name, '
                f"in at most {_MAX_RELABELLING:,} bytes"
            ) from error


Served = Annotated[ServedGallery, Depends(_served)]
Uploads = Annotated[list[Upload], Depends(read_uploads)]
NewName = Annotated[str | None, Depends(_read_name)]
Id = Annotated[int, Path(ge=1, le=MAX_ID)]
_WRITES = [Depends(_check_writable)]


@router.get("/", response_class=HTMLResponse)
def page() -> HTMLResponse:
    """The page for searching and, with --writable, for naming, merging and erasing people."""
    return HTMLResponse(render("serve.html", nonce=secrets.token_urlsafe(), max_k=schemas.MAX_K))


@router.get("/gallery", response_model=schemas.Summary)
def describe_gallery(served: Served, request: Request) -> Reply:
    """The gallery's model, size and cameras."""
    gallery = served.current()
    summary = gallery.info() | {
        "name": gallery.path.name,
        "adapted_cameras": getattr(gallery.model, "cameras", ()),
        "writable": request.app.state.writable,
    }
    return Reply({key: summary[key] for key in schemas.Summary.model_fields})


@router.post("/search", response_model=schemas.Matches, openapi_extra=schemas.images_body(1))
def search(served: Served, query: Annotated[schemas.SearchQuery, Query()], images: Uploads) -> Reply:
    """The entries nearest to an image, best first. Filters apply before the top k."""
    if len(images) > 1:
        raise ReidError(f"a search takes one image, not {len(images)}; send a request for each")
    [matches] = served.current().search(images[0].content, camera=query.camera or None, **query.options())
    return _matches(served, matches)


@router.get("/entries/{id}/similar", response_model=schemas.Matches)
def search_by_entry(served: Served, id: Id, query: Annotated[schemas.SimilarQuery, Query()]) -> Reply:
    """The entries nearest to an entry's stored code, among which is the entry itself."""
    return _matches(served, served.current().similar(id, **query.options()))


@router.post("/identify", response_model=Identification, openapi_extra=schemas.images_body())
def identify(
    served: Served, query: Annotated[schemas.IdentifyQuery, Depends(_check_identify)], images: Uploads
) -> Reply:
    """Which of the gallery's people an image shows, or several images of one track."""

    def refuse(_: int, error: ImageError) -> NoReturn:
        raise error

    contents, options = [image.content for image in images], query.model_dump()
    options["camera"] = query.camera or None
    [answer] = served.current().identify(contents, track=True, on_error=refuse, **options)
    return Reply(answer.to_dict())


@router.post(
    "/entries", response_model=schemas.Added, openapi_extra=schemas.images_body(), dependencies=_WRITES
)
def add_entries(
    served: Served,
    query: Annotated[schemas.AddQuery, Query()],
    images: Uploads,
    idempotency_key: Annotated[
        str | None, Header(description="Text that only this add's retries share.")
    ] = None,
) -> Reply:
    """Add all of the images or none. A retry adds nothing and gets the same ids."""
    labels = {name: values[0] if len(values) == 1 else values for name, values in query if values}
    labels.setdefault("source", [image.name for image in images])
    return Reply({"ids": served.add_once([image.content for image in images], idempotency_key, **labels)})


@router.get("/entries", response_model=schemas.Entries)
def list_entries(served: Served, query: Annotated[schemas.EntriesQuery, Query()]) -> Reply:
    """A page of entries, in the order of adding."""
    entries = served.current().entries(limit=query.limit + 1, after=query.after, **query.filters())
    return _entries(entries[: query.limit], entries[-2].id if entries[query.limit :] else None)


@router.get("/entries/{id}", response_model=Entry)
def get_entry(served: Served, id: Id) -> Reply:
    """One entry's labels."""
    entries = served.current().entries(id)
    _found(len(entries), id)
    return Reply(entries[0].to_dict())


@router.get(
    "/entries/{id}/thumbnail", response_class=Response, responses={200: {"content": {"image/jpeg": {}}}}
)
def get_thumbnail(served: Served, id: Id) -> Response:
    """A small picture of the entry's kept crop, or of its file if that has not changed."""
    if (jpeg := served.thumbnail(id)) is None:
        raise HttpError(404, f"the gallery has no picture of entry {id}")
    return Response(jpeg, media_type="image/jpeg")


@router.patch(
    "/entries/{id}",
    response_model=schemas.Relabelled,
    openapi_extra=schemas.RELABELLING_BODY,
    dependencies=_WRITES,
)
def relabel_entry(served: Served, id: Id, person: NewName) -> Reply:
    """Say whom an entry shows."""
    return Reply({"relabelled": _found(served.current().label(person, ids=id), id)})


@router.delete("/entries/{id}", response_model=schemas.Erased, dependencies=_WRITES)
def erase_entry(served: Served, id: Id) -> Reply:
    """Erase an entry."""
    return Reply({"erased": _found(served.current().remove(id), id)})


@router.get("/people", response_model=schemas.People)
def list_people(served: Served, query: Annotated[schemas.PeopleQuery, Query()]) -> Reply:
    """A page of people in order of name, each with their number of entries."""
    try:  # `next` is a name in hex, because JSON cannot carry every name exactly
        after = bytes.fromhex(query.after).decode(errors="surrogatepass")
    except ValueError as error:
        raise ReidError("after: give the `next` of the page before") from error
    counts = list(served.current().entry_counts(query.limit + 1, after=after).items())
    people = [{"name": name, "entries": count} for name, count in counts[: query.limit]]
    following = counts[-2][0].encode(errors="surrogatepass").hex() if counts[query.limit :] else None
    return Reply({"people": people, "next": following})


@router.get("/people/{name:path}", response_model=schemas.Entries)
def list_sightings(served: Served, name: str, query: Annotated[schemas.SightingsQuery, Query()]) -> Reply:
    """A page of one person's entries, earliest first, and then those with no time."""
    gallery = served.current()
    entries = gallery.sightings(name, query.limit + 1, query.after, **query.filters())
    _found(len(entries or gallery.entries(limit=1, people=name)), name)
    return _entries(entries[: query.limit], query.after + query.limit if entries[query.limit :] else None)


@router.patch(
    "/people/{name:path}",
    response_model=schemas.Relabelled,
    openapi_extra=schemas.RELABELLING_BODY,
    dependencies=_WRITES,
)
def relabel_person(served: Served, name: str, person: NewName) -> Reply:
    """Rename a person. If somebody has the new name already, the two are merged."""
    return Reply({"relabelled": _found(served.current().label(person, people=name), name)})


@router.delete("/people/{name:path}", response_model=schemas.Erased, dependencies=_WRITES)
def erase_person(served: Served, name: str) -> Reply:
    """Erase all of a person's entries."""
    return Reply({"erased": _found(served.current().remove(person=name), name)})


def _matches(served: ServedGallery, matches: Sequence[Match]) -> Reply:
    return Reply({"bits": served.current().model.bits, "matches": [match.to_dict() for match in matches]})


def _entries(entries: Sequence[Entry], following: int | None) -> Reply:
    return Reply({"entries": [entry.to_dict() for entry in entries], "next": following})


def _found(count: int, wanted: int | str) -> int:
    if not count:
        raise HttpError(
            404, f"the gallery has no {'entry' if isinstance(wanted, int) else 'person'} {wanted!r}"
        )
    return count
