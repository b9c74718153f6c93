"""The parameters and replies of the gallery's routes, as OpenAPI describes them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from reid_zoo.gallery.entries import MAX_ID, Entry, Match
from reid_zoo.serving.protocol import MAX_BATCH

MAX_K = 200
MAX_PAGE = 1000
_TIME = "Unix seconds, or text such as 2026-05-31T14:30Z. Without a zone it is the server's local time."
_CAMERA = "The camera that took the image, for a model that is adapted to it. It filters nothing."
_AFTER = "The `next` of the page before."


class _SightingFilters(BaseModel):
    in_camera: list[str] = Field([], description="Only entries from these cameras.")
    since: str | None = Field(None, description=f"Only entries from this time on. {_TIME}")
    until: str | None = Field(None, description=f"Only entries before this time. {_TIME}")

    def filters(self) -> dict[str, Any]:
        """Under the names that `Gallery` gives them."""
        return {"cameras": self.in_camera or None, "since": self.since, "until": self.until}


class Filters(_SightingFilters):
    """These parameters choose entries by camera, time and person."""

    person: list[str] = Field([], description="Only entries of these people.")

    def filters(self) -> dict[str, Any]:
        return super().filters() | {"people": self.person or None}


class SimilarQuery(Filters):
    """These parameters steer a search by an entry's stored code."""

    k: int = Field(10, ge=1, le=MAX_K, description="How many matches to find.")
    per_person: bool = Field(False, description="Only each person's best entry.")
    fair: bool = Field(True, description="False ranks by distance alone, whatever the camera.")
    exact: bool = Field(True, description="False rescores a shortlist, which can miss a neighbour.")

    def options(self) -> dict[str, Any]:
        """Give the parameters as the keywords of `Gallery.search`."""
        return self.filters() | self.model_dump(include={"k", "per_person", "fair", "exact"})


class SearchQuery(SimilarQuery):
    """These parameters steer a search by an image."""

    camera: str | None = Field(None, description=_CAMERA)


class IdentifyQuery(BaseModel):
    """These parameters say how to decide who an image shows, and whether to add it."""

    camera: str | None = Field(None, description="The camera that took the images.")
    enrol: bool = Field(False, description="Add a stranger under a new name. Needs --writable.")
    update: bool | None = Field(
        None, description="Add a confident match to its person. By default as `enrol`."
    )
    threshold: int | None = Field(None, description="The largest distance of a match, if not the calibrated.")
    time: str | None = Field(None, description=f"When the images were taken. {_TIME}")


class AddQuery(BaseModel):
    """These parameters label the images that are added."""

    person: list[str] = Field([], description="Who they show: one for all the images, or one for each.")
    camera: list[str] = Field([], description="What took them, likewise.")
    time: list[str] = Field([], description=f"When they were taken, likewise. {_TIME}")
    source: list[str] = Field([], description="Any text, likewise. By default a form's file name.")


class _PageQuery(BaseModel):
    limit: int = Field(100, ge=1, le=MAX_PAGE, description="The most to return.")


class EntriesQuery(_PageQuery, Filters):
    """These parameters choose a page of entries."""

    after: int = Field(0, ge=0, le=MAX_ID, description=_AFTER)


class SightingsQuery(_PageQuery, _SightingFilters):
    """These parameters choose a page of one person's entries."""

    after: int = Field(0, ge=0, le=MAX_ID, description=_AFTER)


class PeopleQuery(_PageQuery):
    """These parameters choose a page of people."""

    after: str = Field("", description=_AFTER)


class Relabelling(BaseModel):
    """This body gives entries another person."""

    model_config = ConfigDict(extra="forbid")

    person: str | None = Field(pattern=r"\S", description="The new name, or null for none.")


class Error(BaseModel):
    """This reply says why a request was refused."""

    error: str


class Health(BaseModel):
    """This reply says that the server can answer."""

    status: Literal["ok"]


class Summary(BaseModel):
    """This reply describes the served gallery."""

    name: str
    model: str
    bits: int
    fingerprint: str
    entries: int
    people: int
    cameras: dict[str, int] = Field(description="Each camera's number of entries.")
    adapted_cameras: list[str] = Field(description="The cameras for which the model has a correction.")
    writable: bool


class Matches(BaseModel):
    """This reply lists the nearest entries, best first, with the length of their codes."""

    bits: int
    matches: list[Match]


class Added(BaseModel):
    """This reply gives the ids of the new entries, in the order of the images."""

    ids: list[int]


class Entries(BaseModel):
    """This reply is one page of entries."""

    entries: list[Entry]
    next: int | None = Field(description="Pass it as `after` for the next page. The last page has null.")


class Person(BaseModel):
    """This is a person's name with their number of entries."""

    name: str
    entries: int


class People(BaseModel):
    """This reply is one page of people."""

    people: list[Person]
    next: str | None = Field(description="Pass it as `after` for the next page. The last page has null.")


class Relabelled(BaseModel):
    """This reply counts the entries that got the new name."""

    relabelled: int


class Erased(BaseModel):
    """This reply counts the entries that were erased."""

    erased: int


def _body(content: dict[str, Any]) -> dict[str, Any]:
    described = {media_type: {"schema": schema} for media_type, schema in content.items()}
    return {"requestBody": {"required": True, "content": described}}


def images_body(most: int = MAX_BATCH) -> dict[str, Any]:
    """The description of a body that a route reads by itself."""
    file = {"type": "string", "format": "binary"}
    files = {"type": "array", "items": file, "minItems": 1, "maxItems": most}
    form = {"type": "object", "properties": {"image": files}, "required": ["image"]}
    return _body({"application/octet-stream": file, "multipart/form-data": form})


RELABELLING_BODY = _body({"application/json": Relabelling.model_json_schema()})
