"""Follow each name that compiled code uses to its module, and edit that. test_startup.py runs it on a copy."""

import ast
import sys
from importlib import import_module
from pathlib import Path

from tensorzip.kernels import warmup
from tensorzip.kernels.runtime import sources

KERNELS = warmup.runnable()
MODULES = [name for name, module in sys.modules.items() if name.startswith("tensorzip.") and "__file__" in vars(module)]


def statements(module):
    return ast.parse(Path(import_module(module).__file__).read_bytes()).body


def definitions(module):
    """For each top-level name, the statement that gives it, or the dotted path that it was imported from."""
    found = {}
    for statement in statements(module):
        if isinstance(statement, ast.ImportFrom):
            found |= {each.asname or each.name: f"{statement.module}.{each.name}" for each in statement.names}
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found[statement.name] = statement
        else:
            names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            found |= {node.id: statement for node in names if isinstance(node.ctx, ast.Store)}
    return found


DEFINITIONS = {name: definitions(name) for name in MODULES}


def paths_used(module, name):
    definition = DEFINITIONS[module].get(name)
    if isinstance(definition, str):
        yield definition
    elif definition:
        parts = definition.body if isinstance(definition, ast.FunctionDef) else [definition]
        parameters = {node.arg for node in ast.walk(definition) if isinstance(node, ast.arg)}
        for node in (node for part in parts for node in ast.walk(part)):
            if isinstance(node, ast.Name) and node.id not in parameters:
                yield f"{module}.{node.id}"
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                yield f"{DEFINITIONS[module].get(node.value.id)}.{node.attr}"


def modules_used(path):
    seen, waiting = set(), [path]
    while waiting:
        module, _, name = (path := waiting.pop()).rpartition(".")
        if path in DEFINITIONS:  # A whole module, of which only the names that are used count.
            continue
        if module in DEFINITIONS and not module.startswith("tensorzip.kernels") and (module, name) not in seen:
            seen.add((module, name))
            waiting += paths_used(module, name)
    return {module for module, _ in seen}


def keys():
    sources.digest.cache_clear(), sources._compiler_digest.cache_clear()
    return {each.module: sources.digest(each.module) for each in KERNELS}


def changed_by_editing(module):
    before, path = keys(), Path(import_module(module).__file__)
    path.write_bytes(path.read_bytes() + b"#")
    if sources._sources.pop(module, None):
        sources.note(module)
    return {name for name, key in keys().items() if key != before[name]}


users = {}
for module, function in {(each.module, each.function) for each in KERNELS}:
    for used in modules_used(f"{module}.{function}"):
        users.setdefault(used, set()).add(module)
assert len(users) > 30 and any(len(each) > 1 for each in users.values())
for path in sources.PACKAGE.glob("kernels/compiler/[a-z]*.py"):
    users[f"tensorzip.kernels.compiler.{path.stem}"] = set(keys())
users["tensorzip.kernels.language"] = set(keys())

missed = {used: left for used, modules in users.items() if (left := modules - changed_by_editing(used))}
assert not missed, missed
