"""Imports run one way."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import reid_zoo

PACKAGE = Path(reid_zoo.__file__).parent
# Each may import only those before it.
ORDER = """
    errors files locks resuming progress threads codes hub data models zoo hamming retrieval gallery
    pages evaluation grouping training adaptation tuning serving experiments demo cli __main__ __init__
"""


def module_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)


@pytest.fixture(scope="module")
def imports():
    """The modules that each file imports anywhere in it, within functions too."""
    files = {module_of(file): file for file in PACKAGE.rglob("*.py")}
    graph = {module: set() for module in files}
    for module, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} has a relative import, which this test cannot follow"
                graph[module] |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return {module: names & files.keys() for module, names in graph.items()}


def test_no_part_imports_a_later_one(imports):
    order = ORDER.split()
    for module, names in imports.items():
        later = order[order.index(module.split(".")[1]) + 1 :]
        assert not [name for name in names if name.split(".")[1] in later], module


def test_no_files_import_each_other_in_a_circle(imports):
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)  # a circle raises, named


def test_only_the_sqlite_store_knows_sqlite(imports):
    users = {module for module, names in imports.items() if any(".sqlite." in name for name in names)}
    assert {module for module in users if ".sqlite." not in module} == {"reid_zoo.gallery.session"}


def loaded_by(modules):
    program = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_retrieval_evaluation_and_the_client_need_no_tensorflow():
    files = [*PACKAGE.glob("retrieval/**/[a-z]*.py"), *PACKAGE.glob("evaluation/[a-z]*.py")]
    modules = map(module_of, files)
    assert not {"tensorflow", "keras"} & loaded_by([*modules, "reid_zoo.serving.client"])


def test_the_command_starts_without_heavy_libraries():
    assert not {"tensorflow", "keras", "numba", "numpy"} & loaded_by(["reid_zoo.cli.main"])


def test_every_public_name_resolves():
    assert all(callable(getattr(reid_zoo, name)) for name in reid_zoo.__all__)
