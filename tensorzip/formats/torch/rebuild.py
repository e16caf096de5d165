"""Giving a parsed pickle its meaning: a tree of dicts and lists, with views, arrays and plain values as leaves."""

import re
from dataclasses import dataclass
from typing import Any

from tensorzip.common import limits
from tensorzip.errors import CorruptDataError, LimitError, TensorzipError
from tensorzip.formats.torch import numpy_values, views
from tensorzip.formats.torch.pickles import Call, Global, Reference

_SPARE_VALUES = 100_000
_MAPPINGS = {"builtins.dict", "collections.OrderedDict", "collections.Counter", "collections.defaultdict"}
_SETS = {"builtins.frozenset", "builtins.set", "__builtin__.set"}
_REBUILD = "torch._utils._rebuild_"
VIEWS = {f"{_REBUILD}tensor": 6, f"{_REBUILD}tensor_v2": 6, f"{_REBUILD}tensor_v3": 7}  # Where their flags are.
_WRAPPERS = {
    "torch.nn.parameter.Parameter",
    *(_REBUILD + name for name in ("parameter", "parameter_with_state")),
    *(f"{_REBUILD}device_tensor_from_{source}" for source in ("numpy", "cpu_tensor")),
}
SUBCLASSES = {"torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2"}
OLD_TENSOR = re.compile(r"torch\.(cuda\.)?\w*Tensor")
_UNREADABLE = {
    f"{_REBUILD}qtensor": "quantized",
    f"{_REBUILD}sparse_tensor": "sparse",
    f"{_REBUILD}sparse_csr_tensor": "sparse",
    f"{_REBUILD}nested_tensor": "a nested tensor",
    f"{_REBUILD}meta_tensor_no_storage": "a meta tensor and has no values",
    f"{_REBUILD}wrapper_subclass": "a tensor that wraps other tensors",
    "torch.nested._internal.nested_tensor._rebuild_njt": "a nested tensor",
    "torch.storage._load_from_bytes": "a storage",
}


@dataclass(eq=False)
class Other:
    """What is left out. `what` completes "it is ...", and `text` names it as a key."""

    what: str
    is_tensor: bool = False
    text: str = "object"

    def __repr__(self) -> str:
        return self.text


@dataclass(eq=False)
class _Key:
    """A key that is no string. It hashes by identity, since numbers can be chosen to collide."""

    text: str

    def __str__(self) -> str:
        return self.text


class _Size(tuple[Any, ...]):
    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class StateDict(dict[Any, Any]):
    module_versions: Any = None


class Budget:
    """`size` is the bytes that pay for it: a pickle can put a list inside itself, or double it at each level."""

    def __init__(self, size: int) -> None:
        self._values, self._characters = size + _SPARE_VALUES, limits.allowance(size)

    def spend(self, values: int, characters: int, depth: int = 0) -> None:
        self._values -= values
        self._characters -= characters
        if self._values < 0 or self._characters < 0 or depth >= limits.MAX_NESTING:
            raise LimitError(
                "the checkpoint's dicts and lists contain themselves, or are nested or repeated beyond reason"
            )


def unfold(root: Any, size: int) -> Any:
    return _Unfolder(size).value(root, 0, 0)


class _Unfolder:
    def __init__(self, size: int) -> None:
        self._budget = Budget(size)
        self._searched: set[int] = set()
        self._made: list[Call] = []  # Kept, so that no id in `_searched` is used again.

    def value(self, value: Any, depth: int, name_length: int) -> Any:
        self._budget.spend(0, name_length)
        match value:
            case str() | bytes():
                self._budget.spend(0, len(value))
            case int():
                self._budget.spend(0, value.bit_length() // 8)
            case list() | tuple():
                self._budget.spend(len(value), 0, depth)
                return type(value)([self.value(item, depth + 1, name_length) for item in value])
            case Call():
                return self._call(value, depth, name_length)
            case Global(name):
                self._budget.spend(0, len(name))
                return Other("a dtype" if views.DTYPE_NAME.fullmatch(name) else repr(name), text=name)
            case Reference():
                return Other("a storage", is_tensor=True)
        return value

    def _call(self, call: Call, depth: int, name_length: int) -> Any:
        for _ in range(limits.MAX_NESTING):
            match call.arguments:
                case (Call() as inner, *_) if call.name in _WRAPPERS:
                    call = inner
                case (function, _, tuple(arguments), _) if call.name in SUBCLASSES:
                    call = Call(function, arguments, [])
                    self._made.append(call)
                case _:
                    break
            self._budget.spend(1, 0)
        name = call.name
        if name in VIEWS:
            return view_of(call.arguments, VIEWS[name], self._budget)
        if name in _MAPPINGS:
            return self._mapping(call, depth, name_length)
        if name in _UNREADABLE:
            return Other(_UNREADABLE[name], is_tensor=True)
        if OLD_TENSOR.fullmatch(name) and isinstance(call.state, tuple):
            return view_of(call.state, VIEWS[f"{_REBUILD}tensor"], self._budget)
        if (kind := numpy_values.kind_of(call)) and (array := numpy_values.to_array(call)) is not None:
            self._budget.spend(0, array.nbytes)
            return numpy_values.to_scalar(array) if kind == "scalar" and not array.shape else array
        match name, call.arguments:
            case "torch.Size", (tuple(sizes),):
                return _Size(self.value(sizes, depth, name_length))
            case "torch.device", (str(),) | (str(), int()):
                return Other("a device", text=":".join(str(part)[:100] for part in call.arguments))
            case "_codecs.encode", (str(text), "latin1"):
                return self.value(text.encode("latin1", "replace"), depth, 0)
        if name not in _SETS and self._holds_a_tensor(call):
            raise TensorzipError(
                f"this torch checkpoint keeps tensors inside {name!r}, and tensorzip never runs a pickle's code; "
                "save only tensors and plain values, such as a state_dict()"
            )
        self._budget.spend(0, len(name))
        if kind:
            return Other(f"a NumPy {kind} of objects, dates or records", is_tensor=kind == "array")
        return Other(f"a {re.sub(r'^(builtins|__builtin__)[.]', '', ascii(name)[1:-1])}")

    def _mapping(self, call: Call, depth: int, name_length: int) -> dict[Any, Any]:
        mapping, pairs = StateDict(), pairs_of(call)
        self._budget.spend(len(pairs), 0, depth)
        for key, child in pairs:
            key = self.value(key, depth + 1, 0)
            text = key if isinstance(key, str) else "tensor" if isinstance(key, views.View) else str(key)
            mapping[key if isinstance(key, str) else _Key(text)] = self.value(child, depth + 1, name_length + len(text))
        if isinstance(call.state, Call) and call.state.name in _MAPPINGS:
            self._budget.spend(len(attributes := pairs_of(call.state)), 0)
            for key, child in attributes:
                if key == "_metadata":
                    mapping.module_versions = self.value(child, depth + 1, name_length)
        return mapping

    def _holds_a_tensor(self, call: Call) -> bool:
        """What has been searched before held none."""
        waiting: list[Any] = [call]
        while waiting:
            value = waiting.pop()
            if not isinstance(value, Call | Reference | list | tuple) or id(value) in self._searched:
                continue
            self._searched.add(id(value))
            if isinstance(value, Reference):
                if views.storage_of(value):
                    return True
            elif not isinstance(value, Call):
                waiting += value
            elif value.name.startswith(_REBUILD) or value.name in _UNREADABLE or value.name in SUBCLASSES:
                return True
            else:
                waiting += value.function, value.arguments, value.items, value.state
        return False


def view_of(arguments: tuple[Any, ...], flags_at: int, budget: Budget) -> views.View | Other:
    match arguments:
        case (Reference() as reference, offset, shape, strides, *_) if storage := views.storage_of(reference):
            dtype = storage.dtype
        case _:
            raise CorruptDataError("this torch checkpoint is damaged: a tensor has no storage")
    if flags_at == VIEWS[f"{_REBUILD}tensor_v3"]:
        name = arguments[6].name if len(arguments) > 6 and isinstance(arguments[6], Global) else ""
        if (named := views.dtype_named(name)) is None:
            return Other(f"of dtype {name[:80]!r}, which NumPy lacks", is_tensor=True)
        dtype = named
    flags = arguments[flags_at] if len(arguments) > flags_at else None
    budget.spend(len(pairs := pairs_of(flags) if isinstance(flags, Call) else []), 0)
    return views.view(storage, dtype, offset, shape, strides, [key for key, is_set in pairs if is_set is True])


def pairs_of(call: Call) -> list[Any]:
    """A Counter is made from a dict, and Python 2's OrderedDict from a list of pairs."""
    items, pairs = call.items, []
    match call.arguments:
        case (Call(Global("builtins.dict")) as given,):
            items = given.items + items
        case (list(given_pairs) | tuple(given_pairs),):
            pairs = list(given_pairs)
    if len(items) % 2 or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise CorruptDataError("this torch checkpoint is damaged: a dict has a key without a value")
    return pairs + list(zip(items[::2], items[1::2], strict=True))
