"""The automatic choice. Samples say which transforms are worth a try; of those tried, the smallest result wins."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tensorzip.codecs import exponents, planes
from tensorzip.codecs.auto import fields, lz, spatial, statistics, values, wavefront
from tensorzip.codecs.auto.statistics import Neighbours, Strides, Values
from tensorzip.codecs.auto.tree import FLOAT_LEAVES, Node, Step
from tensorzip.common import dtypes
from tensorzip.common.dtypes import UNSIGNED, Array
from tensorzip.kernels import cpu

_TINY = 24  # Bytes. Nothing shrinks these.
_SMALL = 64  # Words. Too few to sample.
_WORTH_SEARCHING = (4096, 2048, 0)  # For each quality, bytes of coded floats. A model's many biases are left alone.
_MAX_DIFFERENCES = 6
_MAX_OFFSET = 16  # Bins tell values apart to one part in 256, so an offset of this many ranges does them no harm.
_MAX_PALETTE = 4096  # A chunk may hold several images, with a palette each.
_DECIMALS = (np.dtype(np.float32), np.dtype(np.float64))
_MIN_PICTURE_SIDE = 4
_MIN_LINEAR_AREA = 8192  # Below this, a plane's weights and tables cost more than they save.
_SURE_OF_LINEAR = 2.0  # Bits a byte. The median predictor wins only on pictures flatter than this.
# For each quality, in bits a word: the saving at which prediction gets a try; the saving at which nothing else does;
# and how far the values' entropy must fall short of their spread for a dictionary to get a try.
_WORTH_PREDICTING = (0.0, 0.0, -0.3)
_SURE_OF_PREDICTING = (0.3, 1.0, 1.5)
_WORTH_INDEXING = (3.5, 2.5, 1.5)


def _unsigned(array: Array) -> Array:
    return array.view(UNSIGNED[array.itemsize])


def _bits_a_word(node: Node, words: Array) -> float:
    return 8 * node.size / words.size


@dataclass(frozen=True, slots=True)
class Search:
    """Each method encodes a C-contiguous array in the best way that it finds."""

    quality: int
    channel_axis: int | None = None  # -1 or -3, for images with several channels.
    may_predict: bool = True  # False once the Sub filter has been applied.
    may_index: bool = True  # False below a dictionary, where another would find nothing.
    may_nest: bool = True  # False below a bitmap, so that there are never more than two in a row.

    def encode(self, array: Array) -> Node:
        """Any dtype."""
        as_weights = self._weights(array)
        if as_weights and self._is_noise(array, as_weights):
            return as_weights
        stored = Node(Step.STORED, dtypes.as_bytes(array))
        if array.nbytes <= _TINY:
            return stored
        width, is_float = dtypes.word_size(array.dtype), dtypes.exponent_bits(array.dtype) > 0
        if array.dtype.names and array.size >= fields.MIN_ROWS and self.may_predict:
            found = fields.of_record(array.dtype)
            if len(found) <= fields.MAX_FIELDS and (len(found) > 1 or found[0].dtype not in (array.dtype, np.uint8)):
                return min(stored, self._record(array, found))
        if width < array.itemsize:  # Complex numbers, strings and records get an axis of words.
            words = array.reshape(-1, *array.shape[-2:], 1).view(f"{'f' if is_float else 'u'}{width}")
            return self._without_channels().encode(words)
        words = _unsigned(array)
        if self.may_predict and (drawn := lz.drawing(words, self.channel_axis, self.quality)):
            return drawn
        if not self.may_predict:
            best = min(self._planes(words), self._residuals(words))
        elif is_float:
            best = self._floats(array, as_weights)
        else:
            best = self._integers(array.view(f"i{width}") if array.dtype.kind in "imM" else words)
        if self.may_predict and self.channel_axis and (node := self._palette(words)):
            best = min(best, node)
        # The floats of a model never have phrases, and must not pay for the look.
        return min(stored, self._or_lz(words, best, may_have_phrases=not is_float or best.step not in FLOAT_LEAVES))

    def _record(self, array: Array, found: tuple[fields.Field, ...]) -> Node:
        search = Search(self.quality)
        best, words = fields.split(array, found, search.encode), dtypes.as_words(array)
        # Whole rows that repeat are found once by zstd, and once in each field by the fields' trees.
        return min(best, lz.leaf(words)) if lz.repeats_rows(array) else best

    def _without_channels(self) -> "Search":
        return replace(self, channel_axis=None)

    def _strides(self, words: Array) -> Strides:
        return Strides.of(words.shape, self.channel_axis == -1)

    def _weights(self, array: Array) -> Node | None:
        fits = dtypes.exponent_bits(array.dtype) == 8 and dtypes.word_size(array.dtype) == array.itemsize
        coded = (
            exponents.encode(_unsigned(array), self.quality) if fits and self.quality < 2 and self.may_predict else None
        )
        return None if coded is None else Node(Step.EXPONENTS, coded)

    def _is_noise(self, array: Array, coded: Node) -> bool:
        """Whether floats have nothing to find but the spread of their exponents."""
        return bool(cpu.noise.is_noise(_unsigned(array), _bits_a_word(coded, array), *self._strides(array)))

    def _floats(self, array: Array, as_weights: Node | None = None) -> Node:
        best, words = as_weights or self._planes(array), _unsigned(array)
        if words.size < _SMALL or (self.may_index and best.size < _WORTH_SEARCHING[self.quality]):
            return best
        if self.may_index:
            found = Values.of(words)
            if found.new_share >= 0.25 and found.common_share < 0.75 and (node := self._decimal(array)):
                best = min(best, node)
            has_few_values = found.new_share < 0.25 or found.entropy + 2 < _bits_a_word(best, words)
            if has_few_values and found.common_share < 0.75 and (node := self._dictionary(array)):
                return min(best, node)
            if found.common_share > 0.04 and (node := self._sparse(array, found.common)):
                best = min(best, node)
        margin = 0.5 + 512 / words.size  # A small sample flatters, and a small array cannot repay more steps.
        if Neighbours.of(words, self._strides(words), is_float=True).best + margin < _bits_a_word(best, words):
            best = min(best, values.order(words, replace(self, may_index=False)._integers))
        return best

    def _integers(self, array: Array) -> Node:
        words, lowest, highest = _unsigned(array), int(array.min()), int(array.max())
        if lowest == highest:
            return self._planes(words)
        step = statistics.common_step(words, lowest % (1 << (8 * words.itemsize)))
        largest = (highest - lowest) // step
        if values.width_for(largest) < words.itemsize:
            return values.narrow(words, lowest, step, largest, self._naturals_or_lz)
        if step > 1 or not 0 <= lowest <= _MAX_OFFSET * largest:
            return values.narrow(words, lowest, step, largest, self._naturals)
        return self._naturals(words)

    def _naturals(self, words: Array) -> Node:
        """Unsigned integers that start near zero."""
        return min(self._ways_for_naturals(words)) if words.size >= _SMALL else self._planes(words)

    def _naturals_or_lz(self, words: Array) -> Node:
        return self._or_lz(words, self._naturals(words))

    def _ways_for_naturals(self, words: Array) -> Iterator[Node]:
        found, near = Values.of(words), Neighbours.of(words, self._strides(words))
        is_binary = found.new_share <= 2 / _SMALL and words.max() <= 1
        if is_binary:
            yield values.bits(words, self._bitmap)
        elif self.may_index and (node := self._indexed(words, found, near)):
            yield node
        # A sample of nearly one value says little, and such data is quick to code.
        if near.saving > _WORTH_PREDICTING[self.quality] or found.common_share > 0.95:
            yield from self._predictions(words, near)
            if near.saving > _SURE_OF_PREDICTING[self.quality]:
                return
        yield self._planes(words) if words.itemsize == 1 else values.bins(words, self._planes)
        if self.quality == 2:
            yield self._magnitudes(words)

    def _indexed(self, words: Array, found: Values, near: Neighbours) -> Node | None:
        if words.itemsize > 1:
            if found.common_share > 0.8:
                return self._sparse(words, found.common)
            has_gaps = found.entropy + _WORTH_INDEXING[self.quality] < near.unrelated
        else:  # Gaps between bytes matter only to prediction, and drawings are left to their palettes.
            is_photograph = near.saving > 0 and found.common_share < 0.3
            has_gaps = self.quality > 0 and is_photograph and statistics.skips_levels(words)
        return self._dictionary(words) if has_gaps else None

    def _decimal(self, array: Array) -> Node | None:
        places = cpu.statistics.decimal_places(array, values.MAX_DECIMAL_PLACES) if array.dtype in _DECIMALS else -1
        return values.decimal(array, places, self._integers, self.encode_residuals) if places >= 0 else None

    def encode_residuals(self, residuals: Array) -> Node:
        """Wrapping differences from a prediction, which are nearly all zero or nearly all small."""
        words, flat = _unsigned(residuals).ravel(), self._without_channels()
        if np.count_nonzero(words) < words.size // 4:
            return values.sparse(words, 0, self._bitmap, flat._small_residuals) or self._planes(words)
        return flat._small_residuals(words)

    def _small_residuals(self, words: Array) -> Node:
        return values.zigzag(words, 0, self._magnitudes)

    def _dictionary(self, array: Array) -> Node | None:
        words = _unsigned(array)
        found = values.find_dictionary(words, 1, min(values.MAX_DICTIONARY, words.size // 2))
        if found is None:
            return None
        keys = found[0].astype(words.dtype)
        if dtypes.exponent_bits(array.dtype):
            cpu.signs.order(keys)
            keys = keys.view(f"i{keys.itemsize}")
        elif int(keys.max()) < 1.25 * len(keys):
            return None  # The values are as close together as indices would be.
        encode = values.dictionary(words, 1, *found, keys)
        return encode(
            lambda table: self._table(table.view(array.dtype)), replace(self, may_index=False)._naturals_or_lz
        )

    def _palette(self, words: Array) -> Node | None:
        """A photograph of few colours, such as a quantized one. Drawings are left to `lz` and its palette."""
        if not self.quality or words.itemsize > 1 or words.shape[self.channel_axis or 0] > 4:
            return None
        if self.channel_axis == -3:
            count, height, width = words.shape[-3:]
            planes = words.reshape(-1, height * width)
            if len(planes) > count or not statistics.has_few_colours(
                planes[:, :: (planes.shape[1] // 2048) | 1].T.copy()
            ):
                return None
            search = replace(self, channel_axis=-1)
            return spatial.channels(planes, lambda pixels: search.encode(pixels.reshape(height, width, count)))
        count = words.shape[-1]
        if not statistics.has_few_colours(words) or not (found := values.find_dictionary(words, count, _MAX_PALETTE)):
            return None
        brightness = found[0].view(np.uint8).reshape(-1, 8)[:, :count] @ np.array([3, 6, 1, 1][:count])
        encode = values.dictionary(words, count, *found, brightness)
        return encode(self._table, Search(self.quality, may_index=False)._naturals_or_lz)

    def _table(self, table: Array) -> Node:
        return Search(self.quality, may_index=False).encode(table)

    def _sparse(self, array: Array, common: int) -> Node | None:
        search = replace(self, channel_axis=None, may_index=self.may_nest, may_nest=False)
        encode = search._floats if dtypes.exponent_bits(array.dtype) else search._integers
        return values.sparse(_unsigned(array), common, self._bitmap, lambda rest: encode(rest.view(array.dtype)))

    def _bitmap(self, packed: Array) -> Node:
        return min(Node(Step.STORED, packed), self._without_channels()._or_lz(packed, self._planes(packed)))

    def _predictions(self, words: Array, near: Neighbours) -> Iterator[Node]:
        is_interleaved = self.channel_axis == -1
        height, width = words.shape[-3:-1] if is_interleaved else (1, *words.shape)[-2:]
        has_planes = min(height, width) >= _MIN_PICTURE_SIDE
        is_picture = has_planes and (self.channel_axis is not None or near.median <= near.best + 0.1)
        if is_picture or (has_planes and self.quality == 2):
            if is_interleaved:
                yield spatial.channels(words, lambda planes: self._picture(planes.reshape(1, len(planes), -1, width)))
            else:
                yield self._picture(words.reshape(-1, words.shape[-3] if self.channel_axis else 1, height, width))
        if not is_picture or near.best + 0.75 < near.median:
            yield self._differences(words, near, _MAX_DIFFERENCES)

    def _picture(self, images: Array) -> Node:
        """Planes of shape (images, channels, height, width)."""
        _, channels, height, width = images.shape
        fits = images.itemsize <= 2 and min(height, width) >= wavefront.MIN_SIDE and height * width >= _MIN_LINEAR_AREA
        linear = wavefront.encode(images) if self.quality == 2 and fits else None
        if linear and images.itemsize == 1 and _bits_a_word(linear, images) > _SURE_OF_LINEAR:
            return linear
        median = partial(spatial.median, encode=self._magnitudes)
        may_be_colour = channels in (3, 4) and images.itemsize <= 4
        is_colour = may_be_colour and cpu.channels.are_correlated(images, channels, height * width)
        best = spatial.colour(images, median) if is_colour else median(images)
        return min(best, linear) if linear else best

    def _differences(self, words: Array, near: Neighbours, allowed: int) -> Node:
        """Subtract the nearest neighbour, and again for as long as that helps."""
        strides = self._strides(words)
        bits, stride = min(zip(near[1:4], strides, strict=True))

        def go_on(differences: Array) -> Node:
            near = Neighbours.of(differences, strides)
            if allowed > 1 and min(near[1:4]) < bits - 0.1 and near.saving > -0.3:
                return self._differences(differences, near, allowed - 1)
            return self._residuals(differences)

        return spatial.difference(words, stride, go_on)

    def _residuals(self, words: Array) -> Node:
        """Wrapping differences."""
        ranked = np.sort(statistics.sample(words).view(f"i{words.itemsize}"))
        low, quarter, middle = (int(ranked[len(ranked) * share // 100]) for share in (1, 25, 50))
        if 0 <= low < 8 * (middle - quarter):  # All upward, as between sorted values, and far from constant.
            return self._magnitudes(words)
        return values.zigzag(words, middle, self._magnitudes)

    def _magnitudes(self, words: Array) -> Node:
        """Small numbers whose variance may differ from place to place."""
        code = partial(spatial.blocks, quality=self.quality) if self.quality else self._planes
        best = code(words) if words.itemsize == 1 else values.bins(words, code)
        # Drawn gradients and edges leave residuals that repeat.
        return min(best, lz.leaf(words)) if _bits_a_word(best, words) < 1.5 and lz.repeats_itself(words) else best

    def _planes(self, array: Array) -> Node:
        return Node(Step.PLANES, planes.encode(array, self.quality))

    def _or_lz(self, words: Array, best: Node, may_have_phrases: bool = True) -> Node:
        group = words.shape[-1] if self.channel_axis == -1 else 1
        may_have_phrases = may_have_phrases and self.channel_axis is None
        if lz.repeats_itself(words, group) or (may_have_phrases and lz.has_phrases(words, best)):
            return lz.challenge(words, self.channel_axis, self.quality, best, self._table)
        return best
