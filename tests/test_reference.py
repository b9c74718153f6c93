"""The API reference lists what users are shown, and all of it is documented. griffe reads the source."""

import json
import re
from pathlib import Path

import griffe
import pytest
import yaml

import reid_zoo

ROOT = Path(__file__).parents[1]
ENTRY = re.compile(r"^::: reid_zoo\.(\S+)\n((?:    .*\n)*)", re.MULTILINE)


@pytest.fixture(scope="module")
def package():
    return griffe.load("reid_zoo", search_paths=[ROOT], allow_inspection=False, docstring_parser="google")


def resolve(found):
    return found.final_target if found.is_alias else found


@pytest.fixture(scope="module")
def listed(package):
    """Each object in the reference by its path, with the members of classes."""
    objects = {}
    for page in ROOT.glob("docs/reference/*.md"):
        for name, options in ENTRY.findall(page.read_text()):
            found = resolve(package[name])
            names = yaml.safe_load(options)["options"]["members"] if options else found.members
            members = [found[name] for name in names or () if not name.startswith("_")]
            objects |= {each.path: each for each in (found, *members)}
    return objects


def examples():
    yield (ROOT / "examples/pictures.py").read_text()
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        yield from re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    for notebook in ROOT.glob("examples/*.ipynb"):
        yield from ("".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"])


def test_what_is_exported_or_imported_by_an_example_is_in_the_reference(package, listed):
    names = {f"reid_zoo.{name}" for name in reid_zoo.__all__}
    for example in examples():
        for module, imported in re.findall(r"^from (reid_zoo\S*) import ([\w, ]+)", example, re.MULTILINE):
            names |= {f"{module}.{name.strip()}" for name in imported.split(",")}
    paths = {resolve(package[name.removeprefix("reid_zoo.")]).path for name in names}
    assert not paths - listed.keys()


def gaps(found):
    """What the docstring of a class or function lacks. A class's arguments may be described in `__init__`."""
    function = found.members.get("__init__") if found.is_class else found
    docstrings = [each.docstring for each in (found, function) if each is not None and each.docstring]
    if not docstrings:
        return ["a docstring"]
    if function is None or not function.lineno:  # a dataclass's is generated
        return []
    sections = {section.kind.value for docstring in docstrings for section in docstring.parsed}
    wanted = {
        "Args": "parameters" not in sections and {p.name for p in function.parameters} - {"self", "cls"},
        "Returns": not {"returns", "yields"} & sections and str(function.returns) != "None",
    }
    return [section for section, lacking in wanted.items() if lacking]


def test_everything_in_the_reference_is_documented(listed):
    missing = [
        f"{path} lacks {' and '.join(lacking)}"
        for path, found in sorted(listed.items())
        if (found.is_class or found.is_function) and (lacking := gaps(found))
    ]
    assert not missing, "\n".join(missing)
