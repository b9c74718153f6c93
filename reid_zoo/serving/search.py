"""Searching a gallery over HTTP: JSON for programs, and a page for people.

Pictures travel inside a search's reply and are found by their entries' ids, so no request can name a file.
"""

import secrets
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query
from fastapi.responses import HTMLResponse, JSONResponse

from reid_zoo.gallery.entries import Match
from reid_zoo.gallery.gallery import Gallery
from reid_zoo.pages.ranking import Ranking, Tile
from reid_zoo.pages.render import render, thumbnail
from reid_zoo.pages.results import match_tile
from reid_zoo.serving.guards import read_body

MAX_K = 200
_PRIVATE = {"Cache-Control": "no-store", "X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"}

Picture = Annotated[bytes, Depends(read_body)]


def search_routes(gallery: Gallery) -> APIRouter:
    router = APIRouter()

    def find(
        picture: Picture,
        k: Annotated[int, Query(ge=1, le=MAX_K)] = 10,
        camera: str | None = None,
        per_person: bool = False,
        fair: bool = True,
    ) -> list[Match]:
        return gallery.search(picture, k, camera or None, per_person=per_person, fair=fair)[0]

    @router.post("/search")
    def search(matches: Annotated[list[Match], Depends(find)]) -> JSONResponse:
        found: list[dict[str, Any]] = [match.to_dict() for match in matches]
        return JSONResponse({"bits": gallery.model.bits, "matches": found}, headers=_PRIVATE)

    @router.post("/search.html")
    def search_as_html(picture: Picture, matches: Annotated[list[Match], Depends(find)]) -> HTMLResponse:
        tiles = [
            match_tile(n, match, thumbnail(gallery.picture(match.id))) for n, match in enumerate(matches, 1)
        ]
        return _html("serve_matches.html", row=Ranking(Tile(thumbnail(picture), "query"), tiles))

    @router.get("/")
    def page() -> HTMLResponse:
        context = {"name": gallery.path.name, "size": len(gallery), "model": gallery.model, "max_k": MAX_K}
        return _html("serve.html", nonce=secrets.token_urlsafe(), **context)

    return router


def _html(template: str, **context: Any) -> HTMLResponse:
    return HTMLResponse(render(template, **context).encode(errors="replace"), headers=_PRIVATE)
