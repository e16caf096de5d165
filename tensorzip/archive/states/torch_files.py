"""A `torch.save` file as a state's tree and flat tensors. Nothing that its pickle names is imported or called."""

import re
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from tensorzip.archive.states import compound_tensors, state_tree, state_values
from tensorzip.errors import CorruptDataError, TensorzipError
from tensorzip.formats.containers import nested
from tensorzip.formats.model import UNNAMED, Checkpoint
from tensorzip.formats.torch import contents, loading, numpy_values, plain_values, rebuild, views
from tensorzip.formats.torch.layouts import Layout
from tensorzip.formats.torch.pickles import Call, Global, Reference

_Path: TypeAlias = tuple[Any, ...]

_MAPPINGS = {"builtins.dict": "dict", "collections.Counter": "Counter"}
_NAMESPACES = {"argparse.Namespace": "Namespace", "types.SimpleNamespace": "SimpleNamespace"}
_FACTORY = re.compile(r"(?:builtins|collections)\.(\w+)")
_LIGHTNING_DICT = re.compile(r"(pytorch_)?lightning(_fabric)?\.[\w.]+\.AttributeDict")
_HYDRA_CONFIGS = ("omegaconf.dictconfig.DictConfig", "omegaconf.listconfig.ListConfig")
_PARAMETERS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")
_VIEW = Global("torch._utils._rebuild_tensor")
_QUANTIZED_STORAGE = re.compile(r"torch\.(Q\w+)Storage")


def read(layout: Layout, max_bytes: int | None) -> Checkpoint:
    if layout.has_sequel:
        raise TensorzipError("this file holds several torch checkpoints; tensorzip.load gives the first one's tensors")
    translator, found = _Translator(rebuild.Budget(contents.paid_size(layout, max_bytes))), contents.Contents()
    try:
        root = translator.node(layout.pickle.root, ())
    except (ValueError, TypeError, LookupError, OverflowError, AttributeError) as error:
        raise CorruptDataError(f"this torch checkpoint is damaged: a value is malformed: {error!s:.100}") from error
    for name, (node, tensor) in nested.distinct(translator.tensors):
        node[1], found.tensors[name] = name, contents.checked(tensor, name, layout)
    return Checkpoint("torch", loading.sources(layout, found, max_bytes)[0], state={"root": root})


def _refusal(path: _Path, what: str) -> TensorzipError:
    return TensorzipError(
        f"{state_tree.show(path):.200} is {what}, and tensorzip never runs a pickle's code. tensorzip.load may still "
        "give the tensors. If you trust the file, read it with torch.load(path, weights_only=False), make that value "
        "a plain one, and save the result with tensorzip.save_state"
    )


class _Translator:
    def __init__(self, budget: rebuild.Budget) -> None:
        self.tensors: list[tuple[str, tuple[list[Any], Any]]] = []
        self._budget, self._depth = budget, 0
        self._first: dict[Any, int] = {}  # A tensor's number, by its identity and by its memory.

    def node(self, value: Any, path: _Path) -> Any:
        self._budget.spend(1, 0, self._depth)
        self._depth += 1
        node: Any
        match value:
            case list() | tuple():
                node = [type(value).__name__, *(self.node(item, (*path, at)) for at, item in enumerate(value))]
            case Call():
                node = self._tensor(value, path) or self._container(value, path) or self._value(value, path)
            case Global(name) if views.DTYPE_NAME.fullmatch(name):
                node = ["torch.dtype", name.removeprefix("torch.")]
            case Global(name) if name.startswith("torch.per_"):
                node = ["torch.qscheme", name.removeprefix("torch.")]
            case Global(name) if name in _HYDRA_CONFIGS:  # Lightning notes the type of its hyperparameters.
                node = name
            case Global(name):
                raise _refusal(path, f"the class or function {name[:200]!r}")
            case Reference():
                raise _refusal(path, "a storage")
            case _:
                node = self._plain(value)
        self._depth -= 1
        return node

    def _plain(self, value: Any) -> Any:
        node = state_values.encode(value)
        self._budget.spend(0, len(str(node)))
        return node

    def _pairs(self, pairs: Any, path: _Path) -> list[Any]:
        nodes: list[Any] = []
        for key, child in pairs:
            step = key if isinstance(key, str | int | float) else len(nodes) // 2
            nodes += self.node(key, path), self.node(child, (*path, step))
        return nodes

    def _attributes(self, call: Call) -> dict[str, Any]:
        pairs = rebuild.pairs_of(call.state) if isinstance(call.state, Call) else []
        self._budget.spend(len(pairs), 0)
        return {key: child for key, child in pairs if isinstance(key, str)}

    def _container(self, call: Call, path: _Path) -> Any:
        name = plain_values.standard_name(call.name)
        match name, call.arguments:
            case "builtins.set" | "builtins.frozenset", () | (list(),):
                members = call.arguments[0] if call.arguments else call.items
                return [name.removeprefix("builtins."), *(self.node(member, path) for member in members)]
            case "collections.OrderedDict", _:
                versions = self.node(self._attributes(call).get("_metadata"), (*path, "_metadata"))
                return ["OrderedDict", versions, *self._pairs(rebuild.pairs_of(call), path)]
            case "collections.defaultdict", ():
                return ["defaultdict", None, *self._pairs(rebuild.pairs_of(call), path)]
            case "collections.defaultdict", (Global(factory),):
                found = _FACTORY.fullmatch(plain_values.standard_name(factory).replace(".long", ".int"))
                if not found or found[1] not in state_tree.FACTORIES:
                    raise _refusal(path, f"a defaultdict of {factory[:200]!r}")
                return ["defaultdict", found[1], *self._pairs(rebuild.pairs_of(call), path)]
        if name in _MAPPINGS or _LIGHTNING_DICT.fullmatch(name):
            return [_MAPPINGS.get(name, "dict"), *self._pairs(rebuild.pairs_of(call), path)]
        if name in _NAMESPACES:
            return [_NAMESPACES[name], *self._pairs(self._attributes(call).items(), path)]
        return None

    def _value(self, call: Call, path: _Path) -> Any:
        if call.name in _HYDRA_CONFIGS or call.name.startswith("omegaconf.nodes."):
            return self.node(self._attributes(call)["_content" if call.name in _HYDRA_CONFIGS else "_val"], path)
        match call.name, call.arguments:
            case "torch.Size", (tuple(sizes),):
                return ["torch.Size", *self.node(sizes, path)[1:]]
            case "torch.device", (str(kind), *index) if len(index) < 2:
                return ["torch.device", self._plain(":".join([kind, *(f"{each:d}" for each in index)]))]
            case "torch.torch_version.TorchVersion", (str(text),):
                return ["torch.version", self._plain(text)]
            case "torch.serialization._get_layout", (str(text),):
                return ["torch.layout", self._plain(text.removeprefix("torch."))]
            case "datetime.datetime" | "datetime.time", (fields, zone):
                return [*self._value(replace(call, arguments=(fields,)), path)[:-1], self.node(zone, path)]
        if call.name == "torch.ScriptObject" and call.state[1] == compound_tensors.CELL_CLASS:
            parts = compound_tensors.cell_parts(call, lambda each: each.state)
            return [compound_tensors.CELL, *self._pairs(parts.items(), path)]
        if key := plain_values.zone_key(call):
            return ["ZoneInfo", self._plain(key)]
        if code := numpy_values.plain_dtype(call):
            return self._plain(np.dtype(code))
        if numpy_values.kind_of(call) == "scalar" and (array := numpy_values.to_array(call)) is not None:
            return self._plain(np.str_(numpy_values.to_scalar(array)) if array.dtype.kind == "U" else array.flat[0])
        if (value := plain_values.of(call)) is not NotImplemented:
            return self._plain(value)
        raise _refusal(path, f"made by {call.name[:200]!r}")

    def _tensor(self, call: Call, path: _Path) -> Any:
        """None if it is no tensor."""
        inner, facts = call, {}
        match call.arguments:
            case (Call() as inner, requires_grad, *_) if call.name in _PARAMETERS:
                facts = {"parameter": True, "requires_grad": requires_grad is True}
            case (Call() as inner, _, _, requires_grad) if call.name.endswith("_device_tensor_from_cpu_tensor"):
                facts = {"requires_grad": requires_grad is True}
            case _ if rebuild.OLD_TENSOR.fullmatch(call.name) and isinstance(call.state, tuple):
                inner = Call(_VIEW, call.state, [])
            case _:
                inner = call
        match inner.arguments:
            case (function, Global("torch.Tensor"), tuple(arguments), _) if inner.name in rebuild.SUBCLASSES:
                inner = Call(function, arguments, [])  # A tensor that has attributes, such as a `Buffer`.
        match inner.name, inner.arguments:
            case "torch._utils._rebuild_sparse_tensor", (Call(arguments=(str(layout),)), tuple(data)):
                return self._sparse(layout.removeprefix("torch."), data, facts, path)
            case "torch._utils._rebuild_qtensor", (Reference(), _, _, _, tuple(), *_):
                return self._quantized(inner.arguments, facts, path)
            case name, arguments if name in rebuild.VIEWS:
                view = rebuild.view_of(arguments, rebuild.VIEWS[name], self._budget)
                if isinstance(view, rebuild.Other):
                    raise _refusal(path, view.what)
                facts = {"requires_grad": arguments[4:5] == (True,)} | facts | _placement(view, arguments[0])
                return self._dense("torch", view, facts, {"same": call, "shares": view.nbytes and view}, path)
        if numpy_values.kind_of(call) == "array" and (array := numpy_values.to_array(call)) is not None:
            self._budget.spend(0, array.nbytes)
            return self._dense("numpy", array, {}, {"same": call}, path)
        return None

    def _dense(self, kind: str, tensor: Any, facts: dict[str, Any], identities: dict[str, Any], path: _Path) -> Any:
        facts = {key: value for key, value in facts.items() if value}
        for relation, identity in identities.items():
            if identity and (first := self._first.setdefault(identity, len(self.tensors))) != len(self.tensors):
                facts[relation] = first
                break
        node, name = [kind, None, facts], ".".join(map(str, path)) if path else UNNAMED
        self._budget.spend(0, len(name))
        self.tensors.append((name, (node, tensor)))
        return node

    def _sparse(self, layout: str, data: tuple[Any, ...], facts: dict[str, Any], path: _Path) -> Any:
        names = *compound_tensors.INDICES[layout], "values", "shape", "coalesced"
        parts: dict[str, Any] = {"layout": layout} | ({"coalesced": None} if layout == "sparse_coo" else {})
        parts |= dict(zip(names, data, strict=False))
        values, parts["shape"] = parts["values"], _sizes(parts["shape"])
        facts = {"requires_grad": values.arguments[4:5] == (True,)} | facts
        return [compound_tensors.SPARSE, *self._pairs((parts | facts).items(), path)]

    def _quantized(self, arguments: tuple[Any, ...], facts: dict[str, Any], path: _Path) -> Any:
        reference, offset, shape, strides, (_, *parameters) = arguments[:5]
        storage, found = views.storage_of(reference), _QUANTIZED_STORAGE.fullmatch(reference.fields[1].name)
        if not storage or not found:
            raise ValueError("a quantized tensor has a storage of another type")
        dtype, place = found[1].lower(), (offset, shape, strides)
        if dtype in compound_tensors.PACKED_DTYPES:
            view = views.view(storage, storage.dtype, offset, shape, strides, [])
            if offset or not view.lies_as_it_is():
                raise _refusal(path, f"a view of a tensor of {dtype}")
            place = 0, (storage.length,), (1,)
        values = Call(_VIEW, (reference, *place), [])
        names = ("scale", "zero_point") if len(parameters) == 2 else ("scales", "zero_points", "axis")
        parts = {"dtype": dtype, "shape": _sizes(shape), "values": values} | dict(zip(names, parameters, strict=True))
        return [compound_tensors.QUANTIZED, *self._pairs((parts | facts).items(), path)]


def _sizes(shape: Any) -> list[Any]:
    return list(shape.arguments[0] if isinstance(shape, Call) else shape)


def _placement(view: views.View, reference: Reference) -> dict[str, Any]:
    """The facts `device` and `order`."""
    device, order = reference.fields[3], sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])
    is_turned = not view.lies_as_it_is() and view.permuted(tuple(order)).lies_as_it_is()
    return {"device": isinstance(device, str) and device != "cpu" and device, "order": is_turned and order}
