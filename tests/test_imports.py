"""Imports run one way."""

import ast
import subprocess
import sys
from pathlib import Path

import reid_zoo

PACKAGE = Path(reid_zoo.__file__).parent
# Each may import only those before it.
ORDER = """
    errors files progress threads codes hub data models zoo hamming retrieval gallery pages evaluation
    training adaptation tuning serving experiments demo cli __main__ __init__
"""


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((prefix + alias.name).split(".") for alias in node.names)
            yield from (name[1] for name in names if name[0] == "reid_zoo" and len(name) > 1)


def test_no_part_imports_a_later_one():
    order = ORDER.split()
    for file in PACKAGE.rglob("*.py"):
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        later = set(order[order.index(own) + 1 :])
        assert not later & set(imported_parts(file)), file


def loaded_by(modules):
    program = f"import sys, {', '.join(modules)}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_retrieval_evaluation_and_the_client_need_no_tensorflow():
    files = [*PACKAGE.glob("retrieval/**/[a-z]*.py"), *PACKAGE.glob("evaluation/[a-z]*.py")]
    modules = [".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts) for file in files]
    assert not {"tensorflow", "keras"} & loaded_by([*modules, "reid_zoo.serving.client"])


def test_the_command_starts_without_heavy_libraries():
    assert not {"tensorflow", "keras", "numba", "numpy"} & loaded_by(["reid_zoo.cli.main"])


def test_every_public_name_resolves():
    assert all(callable(getattr(reid_zoo, name)) for name in reid_zoo.__all__)
