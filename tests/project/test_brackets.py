"""Shifts and masks are bracketed where they meet other operators, since few readers know their precedence."""

import ast

import pytest
from support import PACKAGE

BITWISE = (ast.LShift, ast.RShift, ast.BitAnd, ast.BitOr, ast.BitXor)


def unbracketed(source):
    """The lines where an operand of a bitwise operator is a bare operation of another kind."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, BITWISE):
            # An operand's brackets lie inside the operation's span, but outside its own.
            for operand, edge in (node.left, ("lineno", "col_offset")), (node.right, ("end_lineno", "end_col_offset")):
                is_mixed = isinstance(operand, ast.BinOp) and type(operand.op) is not type(node.op)
                if is_mixed and all(getattr(operand, name) == getattr(node, name) for name in edge):
                    yield operand.lineno


@pytest.mark.parametrize(
    ("source", "lines"),
    [("a << b + 1", [1]), ("a >> 8 & m", [1]), ("a << (b + 1)", []), ("(a >> 8) & m", []), ("a | b | c", [])],
)
def test_the_rule(source, lines):
    assert list(unbracketed(source)) == lines


def test_the_package_keeps_the_rule():
    assert not [f"{path}:{line}" for path in PACKAGE.rglob("*.py") for line in unbracketed(path.read_bytes())]
