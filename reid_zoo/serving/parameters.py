"""Refusing query parameters that would otherwise be ignored without a word."""

from fastapi import Request

from reid_zoo.errors import ReidError, unknown_name


async def check_parameters(request: Request) -> None:
    """Each must be one that the route's OpenAPI description lists, and only a list may be repeated."""
    method = "get" if request.method == "HEAD" else request.method.lower()
    operation = request.app.openapi()["paths"][request.scope["route"].path_format][method]
    schemas = {
        each["name"]: each["schema"] for each in operation.get("parameters", ()) if each["in"] == "query"
    }
    seen = set()
    for name, value in request.query_params.multi_items():
        if not schemas:
            raise ReidError(f"there is no parameter {name[:100]!r}; this route takes none")
        if name not in schemas:
            raise unknown_name("parameter", name[:100], schemas)
        if name in seen and schemas[name].get("type") != "array":
            raise ReidError(f"{name}: give it only once")
        if not value.strip() and name != "camera":  # an unknown camera is no mistake
            raise ReidError(f"{name}: it is empty; give it a value or leave it out")
        seen.add(name)
