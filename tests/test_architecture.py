"""Imports follow the order of the table in docs/architecture.md, and never go in a circle."""

import ast
import graphlib
import re
from pathlib import Path

from support import PACKAGE

PAGE = (Path(__file__).parent.parent / "docs" / "architecture.md").read_text("utf-8")
ORDER = [name for cell in re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE) for name in re.findall(r"\w+", cell)]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or path.name != "__main__.py"
}


def imports(nodes):
    """Our modules that the nodes import."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            for alias in node.names:
                top, *parts = (f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name).split(".")
                if top == "tensorzip" and parts != ["__version__"]:
                    yield ".".join(parts) if ".".join(parts) in MODULES else ".".join(parts[:-1]) or "__init__"


def rank(module):
    return ORDER.index(module.partition(".")[0])


def test_the_table_lists_every_module():
    assert sorted(ORDER) == sorted({module.partition(".")[0] for module in MODULES})


def test_imports_point_down_the_table():
    upward = [
        f"{module} imports {other}"
        for module, path in MODULES.items()
        for other in imports(ast.walk(ast.parse(path.read_bytes())))
        if rank(other) < rank(module)
    ]
    assert upward == []


def test_there_is_no_cycle_within_a_package():
    graph = {module: set(imports(ast.parse(path.read_bytes()).body)) for module, path in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)
