"""Opening a file for `load_state`, which wants a torch checkpoint's whole tree where `load` wants flat tensors."""

from pathlib import Path
from typing import Any

from tensorzip import formats
from tensorzip.archive.format.reader import Reader
from tensorzip.archive.reading import inputs
from tensorzip.archive.reading.inputs import Opener
from tensorzip.formats import detect
from tensorzip.formats.model import Checkpoint
from tensorzip.io.urls import Url


class StateOpener(Opener):
    def open(self, file: Any, path: Path | Url | None = None) -> Reader | Checkpoint:
        opened = self.stack.enter_context(inputs.file_or_folder(file))
        if isinstance(opened, Path | Url) or detect.is_ours(opened):
            return super().open(opened, path)
        if layout := formats.torch.layout_of(opened, self.options.max_bytes):
            from tensorzip.archive.states import torch_files

            return torch_files.read(layout, self.options.max_bytes)
        return super().open(opened, path)

    def follow_bases(self, *arguments: Any, **keywords: Any) -> None:
        """A delta knows its base's tensors by the names that `load` gives them."""
        Opener(self.stack, self.options).follow_bases(*arguments, **keywords)
