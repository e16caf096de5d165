"""`tensorzip.Checkpoints`."""

import os
import threading
from collections.abc import Container, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from tensorzip.archive import loading, saving, training_states
from tensorzip.archive.checkpoints import background, economy, snapshot
from tensorzip.archive.checkpoints.folder import Folder
from tensorzip.archive.format.options import FOR_WRITING, parse_keywords
from tensorzip.archive.format.planning import Item, Planner
from tensorzip.archive.states import optimizers
from tensorzip.archive.writing.contents import Contents
from tensorzip.archive.writing.metadata import check_metadata
from tensorzip.common import arguments, float_modes
from tensorzip.common.dtypes import Array
from tensorzip.common.lazy import Source
from tensorzip.errors import TensorzipError
from tensorzip.io import streams
from tensorzip.io.urls import Url
from tensorzip.tensor.encoding import Purpose


class Checkpoints:
    """The last checkpoints of a training run, each an ordinary archive in one folder. Leaving a `with` waits.

    A save that fails in the background is raised by the next call. If there is none, the program ends with status 1.

    Args:
        folder: A path or a URL. Other files in it are left alone.
        keep: How many checkpoints to keep, or None for all.
        options: As for `save`. A `base` must be a path or a URL, and then serves every checkpoint.
    """

    @float_modes.standard
    def __init__(self, folder: str | os.PathLike[str], keep: int | None = 3, **options: Any) -> None:
        self._keep = None if keep is None else arguments.integer("keep", keep, 1)
        metadata = options.pop("metadata", None)
        self._metadata = check_metadata({} if metadata is None else metadata)
        folder, self._options, base = parse_keywords("Checkpoints()", folder, options, FOR_WRITING)
        place, self._base = _place_of("folder", folder), None if base is None else _place_of("base", base)
        if isinstance(place, Url) and place.is_on_the_web:
            raise ValueError(f"{str(place)!r} cannot be listed or written over HTTP; use the store's own URL")
        if isinstance(self._base, Path):
            self._base.stat()  # A missing one is an error now, rather than in the background.
        self._folder = Folder(place, self._base, self._options.threads)
        self._buffers: list[Array] = []
        self._planned: object = None  # The names, dtypes and shapes that the options are known to suit.
        self._turns: dict[int, threading.RLock] = {}  # By process, since a fork can inherit one that is held.
        self._folder.clear_abandoned_drafts()
        self._folder.finish_pruning()

    @float_modes.standard
    def save(self, step: int, state: Any) -> None:
        """Copy a state, as `save_state` takes it, and write it in the background. An earlier save is waited for.

        The step must be later than every checkpoint that can be read, so none is ever overwritten.
        """
        step = arguments.integer("step", step, 0)
        with self._turns.setdefault(os.getpid(), threading.RLock()):
            buffers, self._buffers = self._buffers, []  # A signal handler that saves meanwhile must not share them.
            self.wait()
            given = training_states.contents_of(state, self._metadata)
            tensors = snapshot.take(dict(given.tensors), buffers, self._options.threads)
            spared = optimizers.spared(tensors, self._metadata, given.state) if self._options.has_single_bound else ()
            self._check_options(tensors, spared)
            self._check_step(step)
            if isinstance(self._folder.place, Path):
                self._folder.place.mkdir(parents=True, exist_ok=True)
            copy = given._replace(tensors=tensors, spared=spared)
            background.start(self, partial(self._write, step, copy))
            self._buffers = buffers

    def wait(self) -> None:
        """Return once the last save is whole, or raise its failure."""
        background.wait(self)

    def steps(self) -> list[int]:
        """Those that are kept, oldest first. A save that is under way is waited for."""
        self.wait()
        return self._folder.look().steps

    def load(self, step: int | None = None, **options: Any) -> Any:
        """The state of a step. By default it is the latest, or None if there is none. A damaged one is an error.

        Args:
            options: As for `load_state`, such as `device`.
        """
        step = None if step is None else arguments.integer("step", step, 0)
        options = {"threads": self._options.threads, "backend": self._options.backend} | options
        while steps := self.steps():
            if (chosen := steps[-1] if step is None else step) not in steps:
                break
            try:
                base = self._folder.base_to_pass(chosen)
                return training_states.load_state(self._folder.file(chosen), **{"base": base} | options)
            except (TensorzipError, OSError) as error:
                if chosen in self.steps():  # Or else another process has just replaced it by a later one.
                    self._folder.distrust()
                    error.add_note(f"step {chosen} cannot be read; `load` also takes any other of {steps}")
                    raise
        if step is not None:
            raise FileNotFoundError(f"{str(self._folder.place)!r} has no checkpoint of step {step}; it has {steps}")
        return None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._buffers = []
        self.wait()

    def _check_step(self, step: int) -> None:
        self.wait()
        listing = self._folder.look()
        for other in reversed(listing.steps):
            if other >= step and self._folder.is_sound(other, listing):
                raise ValueError(
                    f"step {step} cannot be saved, because {str(self._folder.place)!r} already has step {other}; "
                    f"to go back, use another folder or delete the checkpoints from step {step} on"
                )

    def _check_options(self, tensors: Mapping[str, Source], spared: Container[str]) -> None:
        if self._options.chunks is None and not self._options.vary_by_tensor:
            return
        if (kinds := [(name, tensor.dtype, tensor.shape) for name, tensor in tensors.items()]) != self._planned:
            if complaint := self._options.unused(tensors.__contains__):
                raise ValueError(complaint)
            planner = Planner(self._options, Purpose.SIZE)
            for name, tensor in tensors.items():
                planner.plan(Item(name, tensor, is_spared=name in spared))
            self._planned = kinds

    @float_modes.standard
    def _write(self, step: int, copy: Contents) -> None:
        try:
            with self._folder.adding(step, self._keep) as file:
                if self._base or not self._write_as_delta(file, step, copy):
                    saving.write(file, copy, self._options, self._base)
        except Exception as error:
            error.add_note(f"while saving step {step} to {str(self._folder.place)!r}")
            raise

    def _write_as_delta(self, file: Path | Url, step: int, copy: Contents) -> bool:
        """Only if that saves room, and the base can be read."""
        if not (most := economy.largest_share(self._keep)) or (base := self._folder.next_base(step)) is None:
            return False
        try:
            with loading.open_checkpoint(self._folder.file_to_sample(base)) as old:
                if old.base or economy.share_as_delta(copy, old.tensors, self._options) > most:
                    return False
            saving.write(file, copy, replace(self._options, warns_of_base=False), self._folder.file(base))
        except (TensorzipError, FileNotFoundError):
            self._folder.distrust()
            if self._folder.is_sound(base, self._folder.look()):
                raise
            return False
        return True


def _place_of(name: str, value: Any) -> Path | Url:
    if (place := streams.path_of(value)) is None:
        raise TypeError(f"{name} must be a path or a URL, not {type(value).__name__}")
    return place.absolute()  # The program may change its working folder.
