"""Checkpoints behind a URL, beside safetensors. The store is fsspec's in memory, so no network is measured."""

import fsspec
import numpy as np
import safetensors.numpy

import tensorzip as tz

from .samples import weights

_OURS, _THEIRS = "memory://model.tzip", "memory://model.safetensors"


class Url:
    """Sixteen float32 tensors, of 32 MiB together."""

    timeout = 300  # the first case may have to compile

    def setup(self) -> None:
        self.tensors = {f"weight{i}": part for i, part in enumerate(np.split(weights(np.float32, 32 << 20), 16))}
        self.time_save()
        self.time_save_safetensors()
        self.time_load()  # loads the kernels

    def time_save(self) -> None:
        tz.save(_OURS, self.tensors)

    def time_load(self) -> None:
        tz.load(_OURS)

    def time_open_and_slice(self) -> None:
        with tz.open(_OURS) as archive:
            archive["weight2"][:8]

    def time_save_safetensors(self) -> None:
        with fsspec.open(_THEIRS, "wb") as file:
            file.write(safetensors.numpy.save(self.tensors))

    def time_load_safetensors(self) -> None:
        with fsspec.open(_THEIRS) as file:
            safetensors.numpy.load(file.read())


class ReplacingAtUrl:
    """A small archive is saved again and again, among 2000 others that might be its deltas."""

    def setup(self) -> None:
        self.store = fsspec.filesystem("memory")
        self.time_save()
        self.store.pipe({f"/crowd/{number}.tzip": self.store.cat_file("/crowd/best.tzip") for number in range(2000)})
        self.time_save()

    def teardown(self) -> None:
        self.store.rm("/crowd", recursive=True)

    def time_save(self) -> None:
        tz.save("memory://crowd/best.tzip", {"w": np.arange(1000)})
