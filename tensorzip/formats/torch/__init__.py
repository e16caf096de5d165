"""Checkpoints from `torch.save`, read without torch and without running anything."""

from tensorzip.formats.torch.layouts import is_in, matches_legacy
from tensorzip.formats.torch.loading import layout_of, read_legacy, read_zip
from tensorzip.formats.torch.locating import locate_legacy, locate_zip

__all__ = ["is_in", "layout_of", "locate_legacy", "locate_zip", "matches_legacy", "read_legacy", "read_zip"]
