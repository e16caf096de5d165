"""Imports follow the order of the table in docs/architecture.md, and never go in a circle."""

import ast
import collections
import graphlib
import re
from pathlib import Path

from support import PACKAGE

PAGE = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
CELLS = re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE)
ORDER = [name.strip("/").replace("/", ".") for cell in CELLS for name in re.findall(r"[\w/]+", cell)]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path.parent != PACKAGE or path.name != "__main__.py"
}

Named = collections.namedtuple("Named", ())


def imports(nodes):
    """Our modules that the nodes import."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            for alias in node.names:
                top, *parts = (f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name).split(".")
                if top == "tensorzip" and parts != ["__version__"]:
                    yield ".".join(parts) if ".".join(parts) in MODULES else ".".join(parts[:-1]) or "__init__"


def row_of(module):
    return max((name for name in ORDER if f"{module}.".startswith(f"{name}.")), key=len, default=None)


def rank(module):
    return ORDER.index(row_of(module))


def test_the_table_lists_every_module():
    assert set(ORDER) == set(map(row_of, MODULES))


def test_imports_point_down_the_table():
    upward = [
        f"{module} imports {other}"
        for module, path in MODULES.items()
        for other in imports(ast.walk(ast.parse(path.read_bytes())))
        if rank(other) < rank(module)
    ]
    assert upward == []


def test_there_is_no_cycle_within_a_package():
    graph = {module: set(imports(ast.walk(ast.parse(path.read_bytes())))) for module, path in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_few_modules_lie_loose():
    assert len(list(PACKAGE.glob("*.py"))) <= 8


def test_no_module_uses_the_private_names_of_another():
    """Numba's own are another matter, and so are those of a named tuple."""
    own = {}
    used = set()
    for module, path in MODULES.items():
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own[module] = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        own[module] |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        own[module] |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        names = {node.attr for node in attributes if getattr(node.value, "id", None) not in ("self", "cls")}
        names |= {alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names}
        used |= {
            (module, name)
            for name in names - own[module]
            if re.fullmatch(r"_[^_].*(?<!_)", name) and name not in dir(Named)
        }
    assert {(module, name) for module, name in used if any(name in names for names in own.values())} == set()
