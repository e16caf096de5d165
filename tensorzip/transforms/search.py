"""The automatic choice. Samples say which transforms are worth a try; of those tried, the smallest result wins."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorzip import dtypes
from tensorzip.codecs import planes, zstd
from tensorzip.dtypes import UNSIGNED, Array
from tensorzip.kernels import cpu
from tensorzip.transforms import spatial, survey, values
from tensorzip.transforms.survey import Neighbours, Repeats, Strides, Values
from tensorzip.transforms.tree import Node, Step

_TINY = 24  # Bytes. Nothing shrinks these.
_SMALL = 64  # Words. Too few to sample.
_MAX_DIFFERENCES = 4
_SAMPLES_FOR_LEVELS = 4096
_ENOUGH_REPEATS = 3
_LZ_TRIAL_BYTES = 32 << 10
_MIN_LINEAR_AREA = 4096  # Below this, a plane's weights and tables cost more than they save.


def _unsigned(array: Array) -> Array:
    return array.view(UNSIGNED[array.itemsize])


def _bits_a_word(node: Node, words: Array) -> float:
    return 8 * node.size / words.size


@dataclass(frozen=True, slots=True)
class Search:
    """Each method encodes a C-contiguous array of numbers, in the best way that it finds."""

    quality: int
    channel_axis: int | None = None  # -1 or -3, for images with several channels.
    may_predict: bool = True
    may_index: bool = True  # Whether a dictionary or a bitmap is still worth a try.

    def encode(self, array: Array) -> Node:
        """Any dtype."""
        stored = Node(Step.STORED, dtypes.as_bytes(array))
        if array.nbytes <= _TINY:
            return stored
        search, is_float, width = self, dtypes.exponent_bits(array.dtype) > 0, dtypes.word_size(array.dtype)
        if width < array.itemsize:  # Complex numbers, strings and records get an axis of words.
            array = array.reshape(-1, *array.shape[-2:], 1).view(f"{'f' if is_float else 'u'}{width}")
            search = replace(self, channel_axis=None)
        if not self.may_predict:  # The Sub filter has been applied.
            words = _unsigned(array)
            best = min(self._planes(words), search._residuals(words))
        elif is_float:
            best = search._floats(array)
        else:
            best = search._integers(array.view(f"{'i' if array.dtype.kind in 'imM' else 'u'}{width}"))
        return min(stored, search._or_lz(_unsigned(array), best))

    def _planes(self, array: Array) -> Node:
        return Node(Step.PLANES, planes.encode(array, self.quality))

    def _strides(self, words: Array) -> Strides:
        return Strides.of(words.shape, self.channel_axis == -1)

    def _floats(self, array: Array) -> Node:
        best, words = self._planes(array), _unsigned(array)
        if words.size < _SMALL:
            return best
        bits, found = _bits_a_word(best, words), Values.of(words)
        if self.may_index:
            has_few_values = found.new_share < 0.25 or found.entropy + 2 < bits
            if found.common_share < 0.75 and has_few_values and (indexed := self._dictionary(array)):
                return min(best, indexed)
            if found.common_share > 0.04:
                rest = replace(self, channel_axis=None)._floats
                best = min(
                    best, values.sparse(words, found.common, self._bytes, lambda w: rest(w.view(array.dtype))) or best
                )
        if Neighbours.of(words, self._strides(words), is_float=True).best + 0.5 < _bits_a_word(best, words):
            best = min(best, values.order(words, replace(self, may_index=False)._integers))
        return best

    def _dictionary(self, array: Array) -> Node | None:
        words = _unsigned(array)
        found = values.find_dictionary(words, 1, min(values.MAX_DICTIONARY, words.size // 2))
        if found is None:
            return None
        keys, search = found[0].astype(words.dtype), replace(self, may_index=False)
        if dtypes.exponent_bits(array.dtype):
            cpu.signs.order(keys)
            keys = keys.view(f"i{keys.itemsize}")
        elif int(keys.max()) < 1.25 * len(keys):
            return None  # The values are as close together as indices would be.

        def encode_table(table: Array) -> Node:
            return Search(self.quality, may_index=False).encode(table.view(array.dtype))

        return values.dictionary(words, 1, *found, keys, encode_table, search._naturals_or_lz)

    def _integers(self, array: Array) -> Node:
        words, lowest, highest = _unsigned(array), int(array.min()), int(array.max())
        if lowest == highest:
            return self._planes(words)
        step = survey.common_step(words, lowest % (1 << 8 * words.itemsize))
        largest = (highest - lowest) // step
        if step > 1 or values.width_for(largest) < words.itemsize or not 0 <= lowest <= largest:
            narrower = values.width_for(largest) < words.itemsize
            return values.narrow(words, lowest, step, largest, self._naturals_or_lz if narrower else self._naturals)
        return self._naturals(words)

    def _naturals_or_lz(self, words: Array) -> Node:
        return self._or_lz(words, self._naturals(words))

    def _naturals(self, words: Array) -> Node:
        """Unsigned integers that start near zero."""
        return min(self._ways_for_naturals(words)) if words.size >= _SMALL else self._planes(words)

    def _ways_for_naturals(self, words: Array) -> Iterator[Node]:
        found, near = Values.of(words), Neighbours.of(words, self._strides(words))
        is_binary = found.new_share * min(words.size, _SMALL) <= 2 and words.max() <= 1
        if is_binary:
            yield values.bits(words, self._bytes)
        elif self.may_index and found.common_share > 0.8 and words.itemsize > 1:
            rest = replace(self, channel_axis=None)._integers
            if node := values.sparse(words, found.common, self._bytes, rest):
                yield node
        elif self.may_index and self._has_gaps(words, found, near) and (node := self._dictionary(words)):
            yield node
        # A sample of nearly one value says little, and such data is quick to code.
        if near.saving > (0.0 if self.quality < 2 else -0.3) or found.common_share > 0.95:
            yield from self._predictions(words, near)
            if near.saving > (0.3, 1.0, 1.5)[self.quality]:
                return
        if not is_binary or self.quality:
            yield self._plain(words)

    def _has_gaps(self, words: Array, found: Values, near: Neighbours) -> bool:
        """Whether the values seem fewer than the distances between them suggest."""
        if words.itemsize == 1:  # Only prediction cares.
            if not self.quality or near.saving <= 0 or words.size < 4 * _SAMPLES_FOR_LEVELS:
                return False
            levels = np.bincount(survey.sample(words, _SAMPLES_FOR_LEVELS)).nonzero()[0]
            return len(levels) > 2 and bool(np.mean(np.diff(levels) > 1) > 0.5)
        return found.entropy + (3.5, 2.5, 1.5)[self.quality] < near.unrelated

    def _predictions(self, words: Array, near: Neighbours) -> Iterator[Node]:
        is_interleaved = self.channel_axis == -1
        height, width = (1, 1, *words.shape)[-3:-1] if is_interleaved else (1, *words.shape)[-2:]
        has_planes = min(height, width) >= 4
        is_picture = has_planes and (self.channel_axis is not None or near.median <= near.best + 0.1)
        if has_planes and (is_picture or self.quality == 2):
            if is_interleaved:
                yield spatial.channels(words, lambda p: self._picture(p.reshape(1, len(p), -1, width)))
            else:
                yield self._picture(words.reshape(-1, words.shape[-3] if self.channel_axis else 1, height, width))
        if not is_picture or near.best + 0.75 < near.median:
            yield self._differences(words, near, _MAX_DIFFERENCES)

    def _picture(self, images: Array) -> Node:
        """Planes of shape (images, channels, height, width)."""
        _, channels, height, width = images.shape
        median = partial(spatial.median, encode=self._magnitudes)
        has_colour = channels in (3, 4) and images.itemsize <= 4
        if has_colour and cpu.channels.are_correlated(images, channels, height * width):
            best = spatial.colour(images, median)
        else:
            best = median(images)
        if self.quality == 2 and images.itemsize <= 2 and min(height, width) >= spatial.MIN_LINEAR_SIDE:
            if height * width >= _MIN_LINEAR_AREA:
                best = min(best, spatial.linear(images))
        return best

    def _differences(self, words: Array, near: Neighbours, allowed: int) -> Node:
        """Subtract the nearest neighbour, and again for as long as that helps."""

        bits, stride = min(zip(near[1:4], self._strides(words), strict=True))

        def go_on(differences: Array) -> Node:
            near = Neighbours.of(differences, self._strides(words))
            if allowed > 1 and min(near[1:4]) < bits - 0.1 and near.saving > -0.3:
                return self._differences(differences, near, allowed - 1)
            return self._residuals(differences)

        return spatial.difference(words, stride, go_on)

    def _residuals(self, words: Array) -> Node:
        """Wrapping differences."""
        ranked = np.sort(survey.sample(words).view(f"i{words.itemsize}"))
        low, quarter, middle = (int(ranked[len(ranked) * share // 100]) for share in (1, 25, 50))
        if 0 <= low <= 8 * (middle - quarter):  # All upward, as between sorted values, and far enough from constant.
            return self._magnitudes(words)
        return values.fold(words, middle, self._magnitudes)

    def _magnitudes(self, words: Array) -> Node:
        """Small numbers that may be loud in some places and quiet in others."""
        code = partial(spatial.blocks, quality=self.quality) if self.quality else self._planes
        best = code(words) if words.itemsize == 1 else values.bins(words, code)
        # Drawn gradients and edges leave residuals that repeat.
        return self._or_lz(words, best, is_residual=True) if _bits_a_word(best, words) < 2 else best

    def _plain(self, words: Array) -> Node:
        if self.quality == 2:
            return (
                min(self._planes(words), self._magnitudes(words))
                if words.itemsize == 1
                else min(self._magnitudes(words), values.bins(words, self._planes))
            )
        return self._planes(words) if words.itemsize == 1 else values.bins(words, self._planes)

    def _bytes(self, packed: Array) -> Node:
        """A bitmap."""
        return min(Node(Step.STORED, packed), Search(self.quality)._or_lz(packed, self._planes(packed)))

    def _or_lz(self, words: Array, best: Node, is_residual: bool = False) -> Node:
        """`best`, or zstd if the words repeat enough for that to be smaller."""
        group = words.shape[-1] if self.channel_axis == -1 and not is_residual else 1
        repeats = Repeats.of(words, group)
        if repeats.windows < _ENOUGH_REPEATS and repeats.flat_share < 0.4 and not self._has_phrases(words, best):
            return best
        best = min(best, self._zstd(words, best))
        if 1 < group * words.itemsize <= 8 and group > 1 and self.quality and Values.of(words, group).new_share < 0.25:
            if found := values.find_dictionary(words, group, min(values.MAX_DICTIONARY, words.size // group // 8 + 1)):
                indices = partial(self._zstd, rival=best)
                best = min(best, values.dictionary(words, group, *found, found[0], self._bytes_of, indices))
        return best

    def _bytes_of(self, table: Array) -> Node:
        return Search(self.quality, may_index=False).encode(table)

    def _has_phrases(self, words: Array, best: Node) -> bool:
        """Whether a slice has the short matches of text, which a sample of long windows misses."""
        if best.step == Step.PLANES and words.itemsize > 1 and _bits_a_word(best, words) > 4 * words.itemsize:
            return False
        if self.channel_axis is not None:
            return False
        data = dtypes.as_bytes(words)
        start = max(0, len(data) - _LZ_TRIAL_BYTES) // 16 * 8
        trial = data[start : start + _LZ_TRIAL_BYTES]
        return len(zstd.encode(trial, 0)) / len(trial) < 0.95 * best.size / len(data)

    def _zstd(self, words: Array, rival: Node) -> Node:
        quick = Node(Step.ZSTD, zstd.encode(words, 0))
        is_in_reach = self.quality and quick.size < (1.25 if self.quality == 1 else 1.35) * rival.size
        return min(quick, Node(Step.ZSTD, zstd.encode(words, self.quality))) if is_in_reach else quick
