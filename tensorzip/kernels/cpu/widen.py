"""Frame-of-reference decoding (Goldstein, Ramakrishnan and Shaft, 1998), with a scale.

Narrow numbers go back into wide words, in one pass where NumPy would take three.
"""

from tensorzip.kernels.language import Pointer, kernel


@kernel
def scale_and_shift(numbers: Pointer, step: int, lowest: int, out: Pointer) -> None:
    if step == 1:
        for i in range(len(numbers)):
            out[i] = numbers[i] + lowest
    else:
        for i in range(len(numbers)):
            out[i] = numbers[i] * step + lowest
