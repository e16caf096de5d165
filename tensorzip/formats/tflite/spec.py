"""TFLite Micro's YAML spec of the tensors to compress. It is read as nodes, which know their lines."""

from typing import Any, NamedTuple

from tensorzip.errors import CompressionError, TensorzipError
from tensorzip.formats.tflite.schema import MISSING_EXTRA

METHODS = ("lut", "huffman", "pruning")

_NULL, _INTEGER = "tag:yaml.org,2002:null", "tag:yaml.org,2002:int"


class Entry(NamedTuple):
    line: int
    method: str
    bits: int | None = None
    per_tensor: bool = False
    axis: int | None = None  # with neither this nor `per_tensor`, the tables follow the quantization


def fault(line: int, cause: str) -> CompressionError:
    return CompressionError(f"line {line} of the spec: {cause}")


def parse(text: str | bytes) -> dict[tuple[int, int], Entry]:
    """The entries by subgraph and tensor."""
    listed = _fields(_compose(text), "the spec", ("tensors",))["tensors"]
    if listed.id != "sequence" or not listed.value:
        raise _wrong(listed, "`tensors` must be a list of at least one tensor")
    entries: dict[tuple[int, int], Entry] = {}
    for item in listed.value:
        fields = _fields(item, "a tensor", ("subgraph", "tensor", "compression"))
        key = _integer(fields, "subgraph"), _integer(fields, "tensor")
        if key in entries:
            raise _wrong(item, f"tensor {key[1]} of subgraph {key[0]} is already on line {entries[key].line}")
        entries[key] = _entry(item.start_mark.line + 1, fields["compression"])
    return entries


def _compose(text: str | bytes) -> Any:
    try:
        import yaml
    except ModuleNotFoundError as error:
        raise TensorzipError(MISSING_EXTRA) from error
    if isinstance(text, bytes):  # only a comment can need more than ASCII, so its encoding does not matter
        text = text.decode("utf-16" if text.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8", "replace")
    try:
        root = yaml.compose(text.replace("\N{NO-BREAK SPACE}", " "), yaml.SafeLoader)  # as pasted from a web page
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cause = "use spaces, not tabs" if mark and text.startswith("\t", mark.index) else error.problem
        raise fault(mark.line + 1 if mark else 1, f"not YAML: {cause}") from error
    except yaml.reader.ReaderError as error:
        raise fault(text.count("\n", 0, error.position) + 1, f"not YAML: {error.reason}") from error
    except RecursionError as error:
        raise fault(1, "it is nested too deeply") from error
    if root is None:
        raise fault(1, "it is empty")
    return root


def _entry(line: int, methods: Any) -> Entry:
    is_one = methods.id == "sequence" and len(methods.value) == 1
    chosen = _fields(methods.value[0], "a method", (), METHODS) if is_one else {}
    if len(chosen) != 1:
        raise _wrong(methods, "`compression` must be a list of exactly one of `lut:`, `huffman:` and `pruning:`")
    [(method, settings)] = chosen.items()
    if method != "lut":
        _nothing(chosen, method)
        return Entry(line, method)
    fields = _fields(settings, "`lut`", ("index_bitwidth",), ("per_tensor", "per_channel"))
    if not 1 <= (bits := _integer(fields, "index_bitwidth")) <= 7:
        raise _wrong(fields["index_bitwidth"], f"`index_bitwidth` must be from 1 to 7, not {bits}")
    if "per_tensor" in fields:
        if "per_channel" in fields:
            raise _wrong(settings, "give `per_tensor` or `per_channel`, not both")
        _nothing(fields, "per_tensor")
    axis = None
    if "per_channel" in fields:
        axis = _integer(_fields(fields["per_channel"], "`per_channel`", ("axis",)), "axis")
    return Entry(line, method, bits, "per_tensor" in fields, axis)


def _fields(node: Any, what: str, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, Any]:
    known = ", ".join(f"`{name}:`" for name in required + optional)
    if node.id != "mapping":
        raise _wrong(node, f"{what} takes {known}")
    fields, merged = {}, {}
    for key, value in node.value:
        if key.value == "<<" and value.id == "mapping" and all(inner.value != "<<" for inner, _ in value.value):
            merged = _fields(value, what, (), required + optional)
        elif key.value not in required + optional:
            raise _wrong(key, f"{what} takes {known}, not {_shown(key)}")
        elif key.value in fields:
            raise _wrong(key, f"`{key.value}` is given twice")
        else:
            fields[key.value] = value
    for name in required:
        if name not in fields and name not in merged:
            raise _wrong(node, f"{what} needs `{name}:`")
    return merged | fields


def _integer(fields: dict[str, Any], name: str) -> int:
    node = fields[name]
    text = node.value if node.id == "scalar" and node.tag == _INTEGER else ""
    if not text.isdecimal() or len(text) > 10 or text != str(int(text)):  # YAML takes 010 for eight
        raise _wrong(node, f"`{name}` must be an unquoted whole number from 0 up, not {_shown(node)}")
    return int(text)


def _nothing(fields: dict[str, Any], name: str) -> None:
    if fields[name].tag != _NULL and fields[name].value != []:
        raise _wrong(fields[name], f"`{name}` takes no value")


def _shown(node: Any) -> str:
    return repr(node.value[:40]) if node.id == "scalar" else f"a {node.id}"


def _wrong(node: Any, cause: str) -> CompressionError:
    return fault(node.start_mark.line + 1, cause)
