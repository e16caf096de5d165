"""The counterpart of `paddle.v2.parameters.Parameters`."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensorzip.common import float_modes
from tensorzip.common.dtypes import Array
from tensorzip.errors import CorruptDataError
from tensorzip.formats.paddle import config as configs
from tensorzip.formats.paddle import tar, values
from tensorzip.io import file_objects, streams
from tensorzip.io.streams import File


class UnknownParameterError(KeyError, ValueError):
    """Paddle raises a ValueError for an unknown name, and a mapping must raise a KeyError."""


class Parameters(Mapping[str, Array]):
    """Named arrays, each with the ParameterConfig that fixes its shape."""

    def __init__(self) -> None:
        self._parameters: dict[str, tar.Parameter] = {}

    @classmethod
    @float_modes.standard
    def from_tar(cls, f: File, *, max_bytes: int | None = None) -> Self:
        """Read a path or a binary file, gzipped or not."""
        parameters = cls()
        with streams.for_reading(f, from_start=False) as file:
            parameters._parameters = tar.read(file, max_bytes)
        return parameters

    @float_modes.standard
    def to_tar(self, f: File) -> None:
        """Write a plain tar. For a gzipped one, pass a file from `gzip.open`."""
        with streams.for_writing(f) as file:
            tar.write(file, self._parameters)

    def init_from_tar(self, f: File, exclude_params: Collection[str] = ()) -> None:
        """Overwrite the parameters that the archive has too. If a shape differs, none is changed."""
        found = self.from_tar(f).items()
        self._parameters |= {n: self._loaded(n, array) for n, array in found if n in self and n not in exclude_params}

    @float_modes.standard
    def serialize(self, name: str, f: BinaryIO) -> None:
        """Write one parameter's header and values."""
        file_objects.write_all(f, values.to_bytes(self[name]))

    def deserialize(self, name: str, f: BinaryIO) -> None:
        """Set one parameter from what `serialize`, or Paddle's trainer, wrote."""
        old, part = self[name], f"the data for {name!r}"
        dtype, count = values.parse_header(f.read(values.HEADER.size), part)
        if count != old.size:
            raise CorruptDataError(f"{part} has {count:,} values, but its config states {old.size:,}")
        self._parameters[name] = self._loaded(name, values.read(f.read, dtype, count, part).reshape(old.shape))

    @float_modes.standard
    def add(self, config: Any, value: ArrayLike | None = None) -> None:
        """Add a parameter, as zeros unless a value is given. The value may have any shape of the right size."""
        if not isinstance(config, configs.config_class()) or not config.IsInitialized():
            raise ValueError("config must be a ParameterConfig with a name and a size")
        if config.name in self:
            raise ValueError(f"there is already a parameter named {config.name!r}")
        array = np.zeros(config.size, np.float32) if value is None else _cast(value, np.float32)
        shape = configs.shape_of(config)
        if not array.size == config.size == np.prod(shape, dtype=object):
            raise ValueError(f"{config.name!r} has {array.size:,} values, size {config.size:,} and shape {shape}")
        self._parameters[config.name] = tar.Parameter(config.SerializeToString(), array.reshape(shape))

    def names(self) -> list[str]:
        return list(self)

    def has_key(self, name: str) -> bool:
        return name in self

    def get(self, name: str, *default: Any) -> Any:
        """As in Paddle an unknown name is an error, unless a default is given."""
        return default[0] if default and name not in self else self[name]

    def set(self, name: str, value: ArrayLike) -> None:
        """Store a copy of a value, in the parameter's type as Paddle does. It must have the parameter's shape."""
        self._parameters[name] = self._changed(name, value)

    def get_shape(self, name: str) -> tuple[int, ...]:
        return self[name].shape

    def get_config(self, name: str) -> Any:
        """A copy of the parameter's ParameterConfig."""
        return configs.config_class().FromString(self._find(name).config)

    def __getitem__(self, name: str) -> Array:
        return self._find(name).values

    __setitem__ = set

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def _find(self, name: str) -> tar.Parameter:
        if name not in self._parameters:
            raise UnknownParameterError(f"no parameter is named {name!r}")
        return self._parameters[name]

    @float_modes.standard
    def _loaded(self, name: str, stored: Array) -> tar.Parameter:
        """A file's doubles are not rounded unasked."""
        return self._changed(name, values.as_float32(name, stored) if self[name].dtype == np.float32 else stored)

    @float_modes.standard
    def _changed(self, name: str, value: ArrayLike) -> tar.Parameter:
        old = self._find(name)
        array = _cast(value, old.values.dtype)
        if array.shape != old.values.shape:
            raise ValueError(f"parameter {name!r} has shape {old.values.shape}, not {array.shape}")
        return old._replace(values=array)


@np.errstate(over="warn")
def _cast(value: ArrayLike, dtype: DTypeLike) -> Array:
    return np.array(value, dtype, order="C")


def records_of(parameters: Parameters) -> dict[str, tar.Parameter]:
    """A function, since a method would be public."""
    return parameters._parameters
