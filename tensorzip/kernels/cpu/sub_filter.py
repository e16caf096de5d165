"""Delta coding by PNG's Sub filter (ISO/IEC 15948).

It works on unsigned words, seen as lines of `line` words whose neighbours are `stride` words apart.
"""

from tensorzip.kernels.language import Constant, Pointer, copy, inline, kernel, load, running_sum, splat, store

_LANES = 16


@kernel
def forward(words: Pointer, out: Pointer, line: int, stride: int) -> None:
    # One flat loop vectorises however short the lines are; their first entries are mended afterwards.
    for i in range(stride, len(words)):
        out[i] = words[i] - words[i - stride]
    for start in range(0, len(words), line):
        copy(words + start, out + start, stride)


@kernel
def inverse(words: Pointer, out: Pointer, line: int, stride: int) -> None:
    """`out` may be `words` itself."""
    for start in range(0, len(words), line):
        source, target = words[start : start + line], out + start
        if line < _LANES or stride > 4:
            done = _add_rows(source, target, stride)
        elif stride == 1:
            done = _add_within_vectors(source, target, 1)
        elif stride == 2:
            done = _add_within_vectors(source, target, 2)
        elif stride == 3:
            done = _add_within_vectors(source, target, 3)
        else:
            done = _add_within_vectors(source, target, 4)
        for i in range(done, line):
            target[i] = source[i] + target[i - stride]


@inline
def _add_rows(source: Pointer, target: Pointer, stride: int) -> int:
    copy(source, target, stride)
    done = stride
    while stride >= _LANES and done + _LANES <= len(source):
        store(target + done, load(source + done, _LANES) + load(target + (done - stride), _LANES))
        done += _LANES
    return done


@inline
def _add_within_vectors(source: Pointer, target: Pointer, stride: Constant) -> int:
    sums = splat(0, source, _LANES)
    done = len(source) // _LANES * _LANES
    for i in range(0, done, _LANES):
        sums = running_sum(load(source + i, _LANES), sums, stride)
        store(target + i, sums)
    return done
