"""The public calls and their parameters. They are released: public_api.txt may gain, but never lose or change."""

import inspect
from importlib import import_module
from pathlib import Path

MODULES = [
    "",
    ".codecs",
    ".fractal",
    ".formats.paddle",
    ".formats.tflite",
    ".integrations.hdf5",
    ".integrations.lightning",
    ".integrations.numcodecs",
    ".integrations.pillow",
    ".integrations.torch",
    ".integrations.torch_distributed",
    ".integrations.transformers",
    ".integrations.zarr",
]
UNPROMISED = {
    "Quantized",
    "Compressor",
    "ParameterConfig",
}  # Constructors that users do not call, or that protobuf makes.


def parameters(call):
    found = inspect.signature(call).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in found if each.name != "self"]))


def describe(name, value):
    is_plain = not callable(value) or name in UNPROMISED or name.endswith("Error")
    yield name if is_plain else name + parameters(value)
    if inspect.isclass(value) and not name.startswith(
        ("Tensorzip", "Storage", "CheckpointIO")
    ):  # Those have their library's methods.
        ours = [base for base in value.__mro__ if str(base.__module__).startswith("tensorzip")]
        for member in sorted({member for base in ours for member in vars(base) if not member.startswith("_")}):
            yield from describe(f"{name}.{member}", getattr(value, member))


def public_api():
    for suffix in MODULES:
        module = import_module(f"tensorzip{suffix}")
        for name in module.__all__:
            yield from (f"tz{suffix}.{line}" for line in describe(name, getattr(module, name)))


def test_the_public_api_is_as_listed():
    assert list(public_api()) == (Path(__file__).parents[1] / "public_api.txt").read_text().splitlines()
