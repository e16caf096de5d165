"""A state as a JSON tree plus tensors under flat names, and back. docs/format/archive.md defines the tree."""

import functools
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, namedtuple
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from tensorzip.archive.states import compound_tensors, state_values
from tensorzip.arrays import kinds, torch_tensors
from tensorzip.common import limits
from tensorzip.errors import CorruptDataError, LimitError, warn
from tensorzip.formats.containers import nested
from tensorzip.formats.model import UNNAMED
from tensorzip.tensor.chunked import Chunked

MAX_VALUES = 1 << 24
MAX_DEPTH = limits.MAX_NESTING - 4  # The index bounds the JSON, in which the root and a tensor take a few levels.
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS: dict[str, type] = {kind.__name__: kind for kind in (dict, OrderedDict, Counter, defaultdict)}
_NAMESPACES: dict[str, type] = {kind.__name__: kind for kind in (Namespace, SimpleNamespace)}
_TAGS = {kind: tag for tag, kind in (_COLLECTIONS | _MAPPINGS | _NAMESPACES).items()}
FACTORIES: dict[Any, Any] = {None: None, "int": int, "float": float, **_COLLECTIONS, **_MAPPINGS}

_Path: TypeAlias = tuple[Any, ...]


def flatten(state: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The tensors by name, and the tree that refers to them."""
    encoder, tensors = _Encoder(), {}
    root = encoder.encode(state, ())
    for name, (node, tensor) in nested.distinct(encoder.tensors):
        node[1], tensors[name] = name, tensor
    return tensors, {"root": root}


def unflatten(tree: Mapping[str, Any], tensors: dict[str, Any], framework: str | None = None) -> Any:
    """Each of `tensors` is replaced by what the state holds. With a `framework`, they stay of the kind they are."""
    decoder = _Decoder(tensors, framework)
    try:
        state = decoder.decode(tree["root"])
    except (ValueError, TypeError, LookupError, OverflowError, RuntimeError, SyntaxError) as error:
        raise CorruptDataError(f"the state's tree is damaged, or needs a newer tensorzip: {error}") from error
    if added := {name: tensor for name, tensor in tensors.items() if name in decoder.unused}:  # By mode "a".
        if isinstance(state, dict | Namespace | SimpleNamespace):
            for name, tensor in added.items():
                (state if isinstance(state, dict) else vars(state)).setdefault(name, tensor)
        else:
            warn("the state is not a dict, so only `load` gives the tensors that were added")
    return state


def top_names(tree: Mapping[str, Any] | None) -> set[str]:
    """The keys of a state that is a dict, or the fields of a named tuple."""
    match tree:
        case {"root": ["OrderedDict" | "defaultdict" | "namedtuple", _, *items]}:
            pass
        case {"root": [str(tag), *items]} if tag in _MAPPINGS or tag in _NAMESPACES:
            pass
        case _:
            return set()
    return {key for key in items[::2] if isinstance(key, str)}


def from_devices(tree: Mapping[str, Any]) -> set[str]:
    """The names of the torch tensors that were not on the CPU."""
    names, waiting = set(), [tree.get("root")]
    while waiting:
        match waiting.pop():
            case ["torch", str(name), {"device": _}]:
                names.add(name)
            case list(items):
                waiting += items
    return names


class _Encoder:
    def __init__(self) -> None:
        self.tensors: list[tuple[str, tuple[list[Any], Any]]] = []
        self._first: dict[Any, int] = {}  # A tensor's number, by its identity and by its memory.
        self._ancestors: set[int] = set()
        self._count = 0

    def encode(self, value: Any, path: _Path, is_key: bool = False) -> Any:
        if type(value) in _TAGS:
            return self._container(_TAGS[type(value)], value, path, is_key)
        if _is_named_tuple(value):
            return self._container("namedtuple", value, path, is_key)
        try:
            if (node := state_values.encode(value)) is not NotImplemented:
                return node
            compound = None if is_key else compound_tensors.take_apart(value)
        except TypeError as error:
            raise TypeError(f"{show(path)} cannot be stored: {error}") from error
        if compound:
            return self._container(*compound, path, is_key)
        if (plain := torch_tensors.with_memory(value)) is not value:
            value = state_values.torch().nn.Parameter(plain, value.requires_grad)
        if not is_key and _is_tensor(value):
            return self._tensor(value, path)
        raise TypeError(
            f"{'a key or member of ' if is_key else ''}{show(path)} is of type {type(value).__qualname__}, which "
            "cannot be stored without a pickle; convert it to dicts, lists, tuples, tensors and plain values"
        )

    def _container(self, tag: str, value: Any, path: _Path, is_key: bool) -> list[Any]:
        if id(value) in self._ancestors:
            raise LimitError(f"{show(path)} is inside itself")
        if len(self._ancestors) == MAX_DEPTH:
            raise LimitError(f"{show(path[:3])} is nested more than {MAX_DEPTH} deep")
        items = vars(value) if tag in _NAMESPACES else value
        self._count = limits.check(self._count + len(items), MAX_VALUES, "values in the state")
        self._ancestors.add(id(value))
        node: list[Any] = [tag]
        if tag in ("set", "frozenset"):  # Sorted, so that the bytes do not depend on the hash seed.
            node += sorted((self.encode(item, path, True) for item in items), key=repr)
        elif tag == "namedtuple":
            node.append(type(value).__name__)
            for field, item in zip(value._fields, value, strict=True):
                node += field, self.encode(item, path if is_key else (*path, field), is_key)
        elif tag in _COLLECTIONS:
            node += [self.encode(item, path if is_key else (*path, at), is_key) for at, item in enumerate(items)]
        else:
            if tag == "OrderedDict":
                node.append(self.encode(getattr(value, "_metadata", None), (*path, "_metadata")))
            elif tag == "defaultdict":
                node.append(_factory_name(value, path))
            for key, item in items.items():
                node += self.encode(key, path, True), self.encode(item, (*path, key))
        self._ancestors.remove(id(value))
        return node

    def _tensor(self, tensor: Any, path: _Path) -> list[Any]:
        facts: dict[str, Any] = {}
        identities: dict[str, Any] = {"same": id(tensor)}
        if is_torch := kinds.is_instance(tensor, "torch", "Tensor"):
            torch_tensors.check(tensor, show(path))
            facts = _torch_facts(tensor)
            if tensor.numel() and not (tensor.is_conj() or tensor.is_neg()) and tensor.data_ptr():
                identities["shares"] = tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        elif isinstance(tensor, np.ndarray):
            kinds.where_it_is(tensor, show(path))
            facts = {"fortran": True} if np.isfortran(tensor) else {}
        for relation, identity in identities.items():
            if (first := self._first.setdefault(identity, len(self.tensors))) != len(self.tensors):
                facts[relation] = first
                break
        node = ["torch" if is_torch else "numpy", None, facts]
        self.tensors.append((".".join(map(str, path)) if path else UNNAMED, (node, tensor)))
        return node


def _is_named_tuple(value: Any) -> bool:
    """Not if it has attributes of its own, which would be lost."""
    return isinstance(value, tuple) and hasattr(type(value), "_fields") and not getattr(value, "__dict__", None)


def named_tuple(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    """Of a class that is made here, since the one that was saved is never looked up."""
    return _named_tuple_class(name, fields)._make(values)


@functools.lru_cache(maxsize=256)
def _named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    made = namedtuple("State", fields, rename=True)  # type: ignore[misc]

    def reduce(self: tuple[Any, ...]) -> tuple[Any, ...]:  # No module has the class, so pickle could not find it.
        return named_tuple, (name, fields, tuple(self))

    return type(name, (made,), {"__slots__": (), "__reduce__": reduce})


def _is_tensor(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return type(value) in (np.ndarray, np.memmap)
    if kinds.is_instance(value, "torch", "Tensor"):
        torch = state_values.torch()
        return type(value) in (torch.Tensor, torch.nn.Parameter)
    is_array = hasattr(type(value), "__dlpack__") or hasattr(type(value), "__cuda_array_interface__")
    return is_array or isinstance(value, Chunked) or kinds.is_stored_array(value)


def _torch_facts(tensor: Any) -> dict[str, Any]:
    facts = {
        "device": not tensor.is_cpu and str(tensor.device),
        "parameter": isinstance(tensor, state_values.torch().nn.Parameter),
        "requires_grad": tensor.requires_grad,
    }
    if not tensor.is_contiguous():  # Fused optimizers need their state laid out as its channels-last parameter is.
        order = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))
        facts["order"] = tensor.permute(order).is_contiguous() and order
    return {key: value for key, value in facts.items() if value}


def _factory_name(mapping: defaultdict[Any, Any], path: _Path) -> Any:
    for name, factory in FACTORIES.items():
        if factory is mapping.default_factory:
            return name
    raise TypeError(f"{show(path)} is a defaultdict whose factory cannot be stored without a pickle; make it a dict")


def show(path: _Path) -> str:
    return "state" + "".join(f"[{key!r}]" for key in path)


class _Decoder:
    def __init__(self, tensors: dict[str, Any], framework: str | None) -> None:
        self._tensors, self._framework = tensors, framework
        self.unused = set(tensors)
        self._made: list[Any] = []

    def decode(self, node: Any) -> Any:
        match node:
            case None | str() | int() | float():
                return node
            case ["torch" | "numpy" as kind, str(name), dict(facts)]:
                self.unused.remove(name)  # Naming one tensor many times would get round max_bytes.
                self._tensors[name] = tensor = self._tensor(kind, self._tensors[name], facts)
                self._made.append(tensor)
                return tensor
            case [str(tag), *items] if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](map(self.decode, items))
            case ["OrderedDict", versions, *items]:
                versions = self.decode(versions)
                mapping = OrderedDict(self._pairs(items))
                if versions is not None:
                    vars(mapping)["_metadata"] = versions
                return mapping
            case ["namedtuple", str(name), *items]:
                return named_tuple(name, tuple(items[::2]), tuple(map(self.decode, items[1::2])))
            case [compound_tensors.SPARSE | compound_tensors.QUANTIZED | compound_tensors.CELL as tag, *items]:
                parts = dict(self._pairs(items))
                return compound_tensors.put_together(tag, parts) if self._framework in (None, "torch") else parts
            case ["defaultdict", factory, *items]:
                return defaultdict(FACTORIES[factory], self._pairs(items))
            case [str(tag), *items] if tag in _MAPPINGS:
                return _MAPPINGS[tag](dict(self._pairs(items)))
            case [str(tag), *items] if tag in _NAMESPACES:
                vars(namespace := _NAMESPACES[tag]()).update(self._pairs(items))
                return namespace
        return state_values.decode(node)

    def _pairs(self, items: list[Any]) -> Iterable[tuple[Any, Any]]:
        values = list(map(self.decode, items))
        return zip(values[::2], values[1::2], strict=True)

    def _tensor(self, kind: str, tensor: Any, facts: dict[str, Any]) -> Any:
        if "same" in facts:
            return self._made[facts["same"]]
        if (self._framework or kind) != "torch":
            return np.asfortranarray(tensor) if facts.get("fortran") and isinstance(tensor, np.ndarray) else tensor
        torch = state_values.torch()
        if "shares" in facts:
            tensor = torch.detach(self._made[facts["shares"]])
        else:
            tensor = torch_tensors.to_torch(tensor) if isinstance(tensor, np.ndarray) else tensor
            if order := facts.get("order"):
                tensor = tensor.permute(order).contiguous().permute(np.argsort(order).tolist())
        requires_grad = facts.get("requires_grad", False)
        if facts.get("parameter"):
            return torch.nn.Parameter(tensor, requires_grad)
        return tensor.requires_grad_(requires_grad)
