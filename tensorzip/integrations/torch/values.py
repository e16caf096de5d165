"""The values of a compressed weight, and the plain memory that stands for them while anyone holds it.

A view, `.data` and a state dict all share a weight's memory, and may be written to at any time. So they are ordinary
tensors on one decoded copy, the loan. Its changes are encoded before the next use, and it goes with its last tensor.
"""

import os
import threading
import weakref
from typing import Self

import numpy as np
import torch
import xxhash

from tensorzip.codecs.matrices.matrix import Matrix
from tensorzip.common.dtypes import Array
from tensorzip.integrations.torch import linear

_lock = threading.RLock()


def _forget_the_parents_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_lock)


class Values:
    def __init__(self, matrix: Matrix, is_transposed: bool) -> None:
        self.is_transposed = is_transposed  # The matrix has a row for each output, whichever way the weight lies.
        self.shape = (matrix.columns, matrix.rows) if is_transposed else (matrix.rows, matrix.columns)
        self._matrix: Matrix | None = matrix
        self._plain: Array | None = None
        self._digest = b""  # Of the plain values that the matrix has.
        self._loan: weakref.ref[Array] | None = None  # A view of `_plain` that only torch's storage keeps alive.
        self._storage: weakref.ref[torch.UntypedStorage] | None = None

    @classmethod
    def compress(cls, weight: torch.Tensor, is_transposed: bool) -> Self | None:
        matrix = _encode(weight.detach(), is_transposed)
        return matrix and cls(matrix, is_transposed)

    def matrix(self) -> Matrix | None:
        """With every change so far. None if the values have changed so that they do not shrink."""
        if self._loan is not None:
            with _lock:
                self._encode_changes()
        return self._matrix

    def lend(self) -> torch.Tensor:
        with _lock, torch.inference_mode(False):
            loan = self._loan() if self._loan else None
            if loan is None:
                plain = self._decode() if self._plain is None else self._plain
                loan = plain.view()
                self._plain, self._loan, self._storage = plain, weakref.ref(loan, self._take_back), None
            # Libraries know tied weights by their storage, so there is one for the whole loan.
            storage = self._storage() if self._storage else None
            if storage is None:
                self._storage = weakref.ref(storage := _as_tensor(loan).untyped_storage())
            return torch.empty(0, dtype=torch.bfloat16, device="cpu").set_(storage, 0, self.shape)

    def is_loan(self, tensor: torch.Tensor) -> bool:
        is_whole = tensor.shape == self.shape and tensor.is_contiguous()
        return is_whole and (plain := self._plain) is not None and tensor.data_ptr() == plain.ctypes.data

    def _decode(self) -> Array:
        assert self._matrix is not None
        plain, rows = np.empty(self.shape, np.int16), np.arange(self._matrix.rows)
        tensor = _as_tensor(plain)
        if self.is_transposed:
            tensor.copy_(linear.decode(self._matrix, rows, tensor.new_empty(self.shape[::-1])).T)
        else:
            linear.decode(self._matrix, rows, tensor)
        self._digest = xxhash.xxh3_128_digest(plain.data)
        return plain

    def _encode_changes(self) -> None:
        if (plain := self._plain) is not None and (digest := xxhash.xxh3_128_digest(plain.data)) != self._digest:
            self._matrix, self._digest = _encode(_as_tensor(plain), self.is_transposed), digest

    def _take_back(self, loan: "weakref.ref[Array]") -> None:
        with _lock:
            if loan is self._loan:
                self._encode_changes()
                self._plain, self._loan = None if self._matrix else self._plain, None


def _as_tensor(words: Array) -> torch.Tensor:
    return torch.from_numpy(words).view(torch.bfloat16)


def _encode(weight: torch.Tensor, is_transposed: bool) -> Matrix | None:
    rows = (weight.T if is_transposed else weight).contiguous()
    return Matrix.encode(linear.words_of(rows), *rows.shape)
