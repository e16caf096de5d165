"""The automatic choice. Samples say which transforms are worth a try; of those tried, the smallest result wins."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tensorzip.codecs import checksum, general, sampling, steps
from tensorzip.codecs.auto import lz
from tensorzip.codecs.auto.predictors import Prediction
from tensorzip.codecs.entropy import bins
from tensorzip.codecs.images import channels
from tensorzip.codecs.prediction import slices
from tensorzip.codecs.protocol import Chunk, Codec, Description, Settings, flat
from tensorzip.codecs.sampling import Neighbours, Strides, Values
from tensorzip.codecs.tree import Node, bits_a_word
from tensorzip.codecs.values import dictionary, exceptions, fields, fixed_point, ranges, scaled, sparse, zigzag
from tensorzip.codecs.weights import planes, shortcut
from tensorzip.common import dtypes
from tensorzip.common.dtypes import UNSIGNED, Array

_TREE = 5  # The number of the codec.
_ALSO_CODECS = (*lz.FLOAT_LEAVES, general.ZSTD.step, general.STORED.step)
_TINY = 24  # Bytes. Nothing shrinks these.
_SMALL = 64  # Words. Too few to sample.
_WORTH_SEARCHING = (4096, 2048, 0)  # For each quality, bytes of coded floats. A model's many biases are left alone.
_MAX_OFFSET = 16  # Bins tell values apart to one part in 256, so an offset of this many ranges does them no harm.
_WORTH_A_BITMAP = 0.04  # The share of the commonest value.
_MOSTLY_MASKED = 0.6  # With so much filled in, the values that are left may do better by themselves.
_WORTH_SORTING = 6000  # Bytes.
_MAX_CHANNELS = 8  # Of a recording.
_PLAIN_SAMPLES = 4096
_MIN_FIELD_WIDTH = 16  # A shorter last axis may be of columns or bands.
_MIN_MOSAIC_WORDS = 1 << 15  # Fewer words of noise would be slowed by the look.
_MAX_PALETTE = 4096  # A chunk may hold several images, with a palette each.
# For each quality, in bits a word: the saving at which prediction gets a try; the saving at which nothing else does;
# and how far the values' entropy must fall short of their spread for a dictionary to get a try.
_WORTH_PREDICTING = (0.0, 0.0, -0.3)
_SURE_OF_PREDICTING = (0.3, 1.0, 1.5)
_WORTH_INDEXING = (3.5, 2.0, 1.5)


def _unsigned(array: Array) -> Array:
    return array.view(UNSIGNED[array.itemsize])


@dataclass(frozen=True, slots=True)
class Search:
    """Each method encodes a C-contiguous array in the best way that it finds."""

    quality: int
    channel_axis: int | None = None  # -1 or -3, for images with several channels.
    may_predict: bool = True  # False once the Sub filter has been applied.
    may_index: bool = True  # False below a dictionary, where another would find nothing.
    may_nest: bool = True  # False below a bitmap, so that there are never more than two in a row.
    may_slice: bool = True  # False within the slices of a stack.
    may_fit: bool = True
    may_except: bool = True  # False once exceptions are out.

    @property
    def _prediction(self) -> Prediction:
        return Prediction(self.quality, self.channel_axis, self.may_fit)

    def encode(self, array: Array) -> Node:
        """Any dtype."""
        as_weights, is_best = shortcut.attempt(array, Settings(self.quality, self.channel_axis, self.may_predict))
        return as_weights if as_weights and is_best else self.find_structure(array, as_weights)

    def find_structure(self, array: Array, as_weights: Node | None) -> Node:
        stored = general.STORED.node(array)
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
            best = min(self._planes(words), self._prediction.residuals(words))
        elif self.channel_axis is None and fields.is_table(array, self.quality):
            best = fields.split(array, (fields.Field(array.dtype),) * array.shape[-1], Search(self.quality).encode)
            return min(stored, best, lz.leaf(words) if lz.repeats_rows(words.reshape(-1, words.shape[-1])) else best)
        elif is_float:
            best = self._floats(array, as_weights)
        else:
            best = self._integers(array.view(f"i{width}") if array.dtype.kind in "imM" else words)
        if self.may_predict and self.channel_axis and (node := self._palette(words)):
            best = min(best, node)
        if self.quality < 2 and (best.leads_to(slices.SLICES) or (is_float and best.step == dictionary.DICTIONARY)):
            # Their parts have been searched for matches.
            return min(stored, best)
        if self.quality == 0 and best.step == zigzag.ORDER:  # Matches seldom beat prediction, and take as long again.
            return min(stored, best)
        # The floats of a model never have phrases, and must not pay for the look.
        return min(stored, self._or_lz(words, best, may_have_phrases=not is_float or best.step not in lz.FLOAT_LEAVES))

    def encode_field(self, integers: Array, lowest: int, highest: int) -> Node | None:
        """Signed samples of a field, with no time spent on other structure. None if it is a table or a picture."""
        field = integers.squeeze()
        if self.channel_axis == -1 or field.shape[-1] < _MIN_FIELD_WIDTH:
            return None
        parameters, numbers = ranges.reduced(_unsigned(field), lowest, 1, highest - lowest)
        return Node(ranges.RANGE, parameters, Prediction(self.quality, may_match=False).by_neighbours(numbers))

    def encode_flags(self, flags: Array) -> Node:
        return sparse.encode_bits(flags.view(np.uint8), self._bitmap)

    def _record(self, array: Array, found: tuple[fields.Field, ...]) -> Node:
        search = Search(self.quality)
        best, words = fields.split(array, found, search.encode), dtypes.as_words(array)
        # Whole rows that repeat are found once by zstd, and once in each field by the fields' trees.
        return min(best, lz.leaf(words)) if lz.repeats_rows(array) else best

    def _without_channels(self) -> "Search":
        return replace(self, channel_axis=None)

    def _strides(self, words: Array) -> Strides:
        return Strides.of(words.shape, self.channel_axis == -1)

    def _floats(self, array: Array, as_weights: Node | None = None) -> Node:
        plain = as_weights or (self._planes(array) if array.size <= 4 * _PLAIN_SAMPLES or array.itemsize < 4 else None)
        if plain and (array.size < _SMALL or (self.may_index and plain.size < _WORTH_SEARCHING[self.quality])):
            return plain
        # The plain coder looks at words one by one, so a sample tells what it would take.
        picked = array if plain else sampling.sample(array, _PLAIN_SAMPLES).copy()
        plain_bits = bits_a_word(plain or self._planes(picked), picked)
        best = min(self._candidates_for_floats(array, plain_bits), default=None)
        if best and bits_a_word(best, array) < plain_bits - (0 if plain else 0.5):
            return best
        plain = plain or self._planes(array)
        return min(plain, best or plain)

    def _candidates_for_floats(self, array: Array, bits: float) -> Iterator[Node]:
        """`bits` is what a word takes with no search."""
        words = _unsigned(array)
        if self.may_index:
            found, is_ieee = Values.of(words), array.dtype in scaled.DTYPES
            if (
                is_ieee
                and self.may_except
                and self._repays_looking(array)
                and (node := self._exceptions(array, array.min().item(), array.max().item()))
            ):
                yield node
                if self.quality < 2 and found.common_share > _MOSTLY_MASKED:
                    yield self._sparse(array, found.common) or node
                if found.common_share <= _WORTH_A_BITMAP or self.quality < 2:
                    return
                bits = min(bits, bits_a_word(node, words))
            elif is_ieee and found.common_share < 0.75 and (node := self._scaled(array, found)):
                yield node
                is_exact = node.children[1].size < node.size // 16
                if is_exact and bits_a_word(node, words) < bits and self.quality < 2:
                    return
                bits = min(bits, bits_a_word(node, words))
            has_few_values = found.new_share < 0.25 or found.entropy + (2 if self.quality else 0.6 * bits) < bits
            if has_few_values and found.common_share < 0.75 and (node := self._dictionary(array)):
                yield node
                return
            if found.common_share > _WORTH_A_BITMAP and (node := self._sparse(array, found.common)):
                yield node
                bits = min(bits, bits_a_word(node, words))
        margin = 0.5 + 512 / words.size  # A small sample flatters, and a small array cannot repay more steps.
        if Neighbours.of(words, self._strides(words), is_float=True).best + margin < bits:
            yield self._smooth_floats(array)

    def _repays_looking(self, array: Array) -> bool:
        """Whether floats are worth the sorting of a sample, which takes longer than coding a few thousand."""
        return self.quality == 2 or array.nbytes > _WORTH_SORTING

    def _smooth_floats(self, array: Array) -> Node:
        encode = replace(self, may_index=False, may_except=False)._integers
        fits = self.quality > 0 and array.dtype in scaled.DTYPES
        fixed = fixed_point.encode(array, self._strides(array), encode) if fits else None
        if fixed and self.quality < 2:
            return fixed
        ordered = zigzag.encode_order(_unsigned(array), encode)
        return min(ordered, fixed or ordered)

    def _exceptions(self, array: Array, lowest: float, highest: float) -> Node | None:
        if (places := exceptions.find(array, lowest, highest)) is None:
            return None
        search = replace(self, may_except=False)
        return exceptions.encode(
            array, places, search._floats if array.dtype.kind == "f" else search._integers, self._table
        )

    def _integers(self, array: Array) -> Node:
        words, lowest, highest = _unsigned(array), int(array.min()), int(array.max())
        if lowest == highest:
            return self._planes(words)
        if self.may_except and words.itemsize > 1 and (node := self._exceptions(array, lowest, highest)):
            return node
        step = sampling.common_step(words, lowest % (1 << (8 * words.itemsize)))
        largest = (highest - lowest) // step
        if dtypes.width_for(largest) < words.itemsize:
            return ranges.encode(words, lowest, step, largest, self._unsigned_or_lz)
        if step > 1 or not 0 <= lowest <= _MAX_OFFSET * largest:
            return ranges.encode(words, lowest, step, largest, self._unsigned)
        return self._unsigned(words)

    def _unsigned(self, words: Array) -> Node:
        """Unsigned integers that start near zero."""
        return min(self._candidates_for_unsigned(words)) if words.size >= _SMALL else self._planes(words)

    def _unsigned_or_lz(self, words: Array) -> Node:
        return self._or_lz(words, self._unsigned(words))

    def _candidates_for_unsigned(self, words: Array) -> Iterator[Node]:
        found, near = Values.of(words), Neighbours.of(words, self._strides(words))
        is_binary = found.new_share <= 2 / _SMALL and words.max() <= 1
        if is_binary:
            yield sparse.encode_bits(words, self._bitmap)
        elif self.may_index and (node := self._indexed(words, found, near)):
            yield node
        # A sample of nearly one value says little, and such data is quick to code.
        is_promising = near.saving > _WORTH_PREDICTING[self.quality] or found.common_share > 0.95
        # The nearest words of a mosaic are of other colours, so they may predict nothing.
        if is_promising or (words.size >= _MIN_MOSAIC_WORDS and self._prediction.is_mosaic(words)):
            yield from self._prediction.candidates(words, near, self._slices if self.may_slice else None)
            if near.saving > _SURE_OF_PREDICTING[self.quality]:
                return
        yield self._planes(words) if words.itemsize == 1 else bins.encode(words, self._planes)
        if self.quality == 2:
            yield self._prediction.magnitudes(words)

    def _slices(self, words: Array) -> Node:
        axis = self.channel_axis if words.ndim > 3 else None  # A few frames pass for one image's channels.
        search = replace(self, channel_axis=axis, may_slice=False, may_except=False)
        return search._or_lz(words, search._integers(words))

    def _indexed(self, words: Array, found: Values, near: Neighbours) -> Node | None:
        if words.itemsize > 1:
            if found.common_share > 0.8:
                return self._sparse(words, found.common)
            has_gaps = found.entropy + _WORTH_INDEXING[self.quality] < near.unrelated
        else:  # Gaps between bytes matter only to prediction, and drawings are left to their palettes.
            is_photograph = near.saving > 0 and found.common_share < 0.3
            has_gaps = self.quality > 0 and is_photograph and sampling.skips_levels(words)
        return self._dictionary(words) if has_gaps else None

    def _scaled(self, array: Array, found: Values) -> Node | None:
        """A dictionary serves few values as well, unless they are a signal, whose prediction needs even steps."""
        is_signal = max(array.shape) * _MAX_CHANNELS >= array.size
        if found.new_share < 0.25 and found.common_share < 0.25 and not is_signal:
            return None
        if not (lines := scaled.find_decimal(array) or (self._repays_looking(array) and scaled.find(array))):
            return None
        return scaled.encode(array, lines, replace(self, may_except=False)._integers, self.encode_residuals)

    def encode_residuals(self, residuals: Array) -> Node:
        """Wrapping differences from a prediction, which are nearly all zero or nearly all small."""
        words, plain = _unsigned(residuals).ravel(), self._without_channels()
        if np.count_nonzero(words) < words.size // 4:
            return sparse.encode(words, 0, self._bitmap, plain._small_residuals) or self._planes(words)
        return plain._small_residuals(words)

    def _small_residuals(self, words: Array) -> Node:
        return zigzag.encode(words, 0, self._prediction.magnitudes)

    def _dictionary(self, array: Array) -> Node | None:
        words = _unsigned(array)
        found = dictionary.find(words, 1, min(dictionary.MAX_ENTRIES, words.size // 2))
        if found is None:
            return None
        keys = found[0].astype(words.dtype)
        if dtypes.exponent_bits(array.dtype):
            zigzag.reorder(keys)
            keys = keys.view(f"i{keys.itemsize}")
        elif int(keys.max()) < 1.25 * len(keys):
            return None  # The values are as close together as indices would be.
        encode = dictionary.encoder(words, 1, *found, keys)
        # The ranks of floats are uneven, so taps seldom repay their time.
        search = replace(self, may_index=False, may_fit=self.quality == 2 or not dtypes.exponent_bits(array.dtype))
        return encode(lambda table: self._table(table.view(array.dtype)), search._unsigned_or_lz)

    def _palette(self, words: Array) -> Node | None:
        """A photograph of few colours, such as a quantized one. Drawings are left to `lz` and its palette."""
        if not self.quality or words.itemsize > 1 or words.shape[self.channel_axis or 0] > 4:
            return None
        if self.channel_axis == -3:
            count, height, width = words.shape[-3:]
            planes = words.reshape(-1, height * width)
            if len(planes) > count or not sampling.has_few_colours(
                planes[:, :: (planes.shape[1] // 2048) | 1].T.copy()
            ):
                return None
            search = replace(self, channel_axis=-1)
            return channels.encode(planes, lambda pixels: search.encode(pixels.reshape(height, width, count)))
        count = words.shape[-1]
        if not sampling.has_few_colours(words) or not (found := dictionary.find(words, count, _MAX_PALETTE)):
            return None
        brightness = found[0].view(np.uint8).reshape(-1, 8)[:, :count] @ np.array([3, 6, 1, 1][:count])
        encode = dictionary.encoder(words, count, *found, brightness)
        return encode(self._table, Search(self.quality, may_index=False)._unsigned_or_lz)

    def _table(self, table: Array) -> Node:
        return Search(self.quality, may_index=False, may_except=False).encode(table)

    def _sparse(self, array: Array, common: int) -> Node | None:
        search = replace(self, channel_axis=None, may_index=self.may_nest, may_nest=False, may_except=False)
        encode = search._floats if dtypes.exponent_bits(array.dtype) else search._integers
        return sparse.encode(_unsigned(array), common, self._bitmap, lambda rest: encode(rest.view(array.dtype)))

    def _bitmap(self, packed: Array) -> Node:
        return min(general.STORED.node(packed), self._without_channels()._or_lz(packed, self._planes(packed)))

    def _planes(self, array: Array) -> Node:
        return planes.PLANES.node(array, self.quality)

    def _or_lz(self, words: Array, best: Node, may_have_phrases: bool = True) -> Node:
        group = words.shape[-1] if self.channel_axis == -1 else 1
        may_have_phrases = may_have_phrases and self.channel_axis is None
        if lz.repeats_itself(words, group) or (may_have_phrases and lz.has_phrases(words, best)):
            return lz.try_lz(words, self.channel_axis, self.quality, best, self._table)
        return best


def as_chunk(tree: Node, values: Array) -> Chunk:
    """A lone leaf that is also a codec goes under that codec."""
    return Chunk(tree.step.number, flat(tree.parameters)) if tree.step in _ALSO_CODECS else _as_tree(tree, values)


def _as_tree(tree: Node, values: Array) -> Chunk:
    values_crc = checksum.of_values(values) if tree.uses_floats else None
    return Chunk(_TREE, steps.serialize(tree, values), values_crc=values_crc)


class _Transforms(Codec):
    name = "transforms"

    def encode(self, values: Array, settings: Settings) -> Chunk:
        return _as_tree(Search(*settings).encode(values), values)

    def decode(self, chunk: Chunk, out: Array) -> None:
        steps.decode(chunk.encoded_data, dtypes.as_words(out))

    def describe(self, chunk: Chunk) -> Description:
        return Description(steps.describe(chunk.encoded_data))


TRANSFORMS = _Transforms()
