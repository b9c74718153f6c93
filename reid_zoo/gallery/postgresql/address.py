"""A gallery's URL, whose password is kept out of everything that is printed."""

import re
from urllib.parse import quote, unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from reid_zoo.errors import ReidError
from reid_zoo.gallery.locations import URL_FORM

DEFAULT_SCHEMA = "reid_zoo"

# With a bare @ or / in a password, libpq would take part of it for a host or a database, and print that.
_UNAMBIGUOUS = re.compile(r"\w+://(?:[^@/?:\0]*(?::[^@/\0]*)?@)?(?P<place>[^@?\0]*)(?:\?(?P<query>[^@\0]*))?")
_SCHEMA = re.compile(r"(?!pg_)[a-z_][a-z0-9_]{0,62}")


class Address(str):
    """The URL without its password and options. Passed to `Gallery`, it still connects with them."""

    parameters: dict[str, str]  # libpq's
    schema: str
    name: str


def parse_address(url: str) -> Address:
    """No message quotes the URL, since a mistyped one may have its password anywhere."""
    if isinstance(url, Address):
        return url
    parts = _UNAMBIGUOUS.fullmatch(url)
    options = (parts["query"] or "").split("&") if parts else []
    schemas = [unquote(option.removeprefix("schema=")) for option in options if option.startswith("schema=")]
    for_libpq = "&".join(option for option in options if not option.startswith("schema="))
    parameters = parts and _parameters(f"{url[: parts.end('place')]}?{for_libpq}")
    if parts is None or parameters is None or not re.fullmatch(r"[\d,]*", parameters.get("port", "")):
        raise ReidError(
            f"cannot read the gallery's URL; write {URL_FORM} with only libpq's options and schema=, "
            "and in a password write @ / % & as %40 %2F %25 %26, or set PGPASSWORD"
        )
    schema = schemas[-1] if schemas else DEFAULT_SCHEMA
    if not _SCHEMA.fullmatch(schema):
        raise ReidError("name the gallery's schema with up to 63 small letters, digits and _, such as site_1")
    user, database = (quote(parameters.get(key, ""), safe="") for key in ("user", "dbname"))
    server = parts["place"].partition("/")[0] or quote(parameters.get("host", ""), safe="")
    suffix = "" if schema == DEFAULT_SCHEMA else f"?schema={schema}"
    address = Address(f"postgresql://{user and f'{user}@'}{server}/{database}{suffix}")
    address.parameters, address.schema = parameters, schema
    address.name = schema if suffix or not database else unquote(database)
    return address


def _parameters(url: str) -> dict[str, str] | None:
    try:
        return {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):  # whose text quotes the URL
        return None
