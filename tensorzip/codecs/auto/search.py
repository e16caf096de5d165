"""The automatic choice: the bids of the steps that change values, and the order in which a chunk meets them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorzip.codecs import checksum, general, sampling, steps
from tensorzip.codecs.auto import lz
from tensorzip.codecs.auto.bidding import QUALITIES, Bid, Quality, best_of
from tensorzip.codecs.auto.predictors import MIN_SIDE, Prediction, views_of
from tensorzip.codecs.images import channels
from tensorzip.codecs.protocol import Chunk, Codec, Description, Settings, flat
from tensorzip.codecs.sampling import Values
from tensorzip.codecs.tree import Encode, Node, bits_a_word
from tensorzip.codecs.values import dictionary, exceptions, fields, fixed_point, ranges, scaled, sparse, zigzag
from tensorzip.codecs.weights import exponents, planes, shortcut
from tensorzip.common import dtypes
from tensorzip.common.dtypes import UNSIGNED, Array

_TREE = 5  # The number of the codec.
_ALSO_CODECS = (planes.PLANES.step, exponents.EXPONENTS.step, general.ZSTD.step, general.STORED.step)
_FEWEST_WORDS = 32  # Fewer do not repay a step.
_TRIAL_WORDS, _TRIAL_ROWS, _TRIAL_COLUMNS = 4096, 1024, 16
_MAX_PALETTE = 4096  # A chunk may hold several images, with a palette each.
_MAX_OFFSET = 16  # Bins tell values apart to one part in 256, so an offset of this many ranges does them no harm.


def _unsigned(array: Array) -> Array:
    return array.view(UNSIGNED[array.itemsize])


def _normal(array: Array) -> Array:
    return array.squeeze() if array.size > 1 else array.reshape(-1)


@dataclass(frozen=True, slots=True)
class Search:
    """Each method encodes a C-contiguous array. `spent` names the steps above it, which would find nothing more."""

    quality: Quality
    spent: frozenset[str] = frozenset()

    @classmethod
    def at(cls, level: int) -> "Search":
        return cls(QUALITIES[level])

    def after(self, *names: str) -> "Search":
        return Search(self.quality, self.spent.union(names))

    def encode(self, array: Array) -> Node:
        """Any dtype."""
        as_weights, is_best = shortcut.attempt(array, Settings(self.quality.level))
        return as_weights if as_weights and is_best else self.find_structure(array, as_weights)

    def find_structure(self, array: Array, as_weights: Node | None = None) -> Node:
        array, width, is_float = _normal(array), dtypes.word_size(array.dtype), dtypes.exponent_bits(array.dtype) > 0
        bids = [Bid(8 * array.itemsize, partial(general.STORED.node, array), is_plain=True)]
        if array.dtype.names and (found := fields.of_record(array.dtype)) and array.size >= _FEWEST_WORDS:
            bids += [Bid(0, partial(fields.split, array, found, self.encode)), *self._copies_of(array)]
        elif width < array.itemsize:  # Complex numbers, strings and records get an axis of words.
            return self.encode(array.reshape(-1, *array.shape[-2:], 1).view(f"{'f' if is_float else 'u'}{width}"))
        elif is_float:
            bids += self._as_table(array, self._floats) or [Bid(0, partial(self._floats, array, as_weights))]
        else:
            integers = array.view(f"i{width}") if array.dtype.kind in "imM" else _unsigned(array)
            bids += self._as_table(integers, self._integers) or [Bid(0, partial(self._integers, integers))]
        return best_of(bids, array, self.quality)

    def encode_filtered(self, array: Array) -> Node:
        """After the Sub filter, which the caller has chosen in place of ours."""
        words = _normal(dtypes.as_words(array))
        ways = general.STORED.node, self._planes, Prediction(self.quality).residuals
        bids = [Bid(0, partial(encode, words), is_plain=True) for encode in ways]
        return best_of([*bids, *lz.bids(words, self.quality)], words, self.quality)

    def encode_field(self, integers: Array, lowest: int, highest: int) -> Node | None:
        """Signed samples of a field, with no time spent on other structure. None if it is a table or a picture."""
        if (field := _normal(integers)).shape[-1] < 2 * MIN_SIDE:
            return None
        parameters, numbers = ranges.reduced(_unsigned(field), lowest, 1, highest - lowest)
        return Node(ranges.RANGE, parameters, Prediction(self.quality, may_match=False).as_laid_out(numbers))

    def encode_flags(self, flags: Array) -> Node:
        return sparse.encode_bits(flags.view(np.uint8), self._bitmap)

    def encode_residuals(self, residuals: Array) -> Node:
        """Wrapping differences from a prediction, which are nearly all zero or nearly all small."""
        words, small = (
            _unsigned(residuals).ravel(),
            partial(zigzag.encode, centre=0, encode_child=Prediction(self.quality).magnitudes),
        )
        if np.count_nonzero(words) < words.size // 4:
            return sparse.encode(words, 0, self._bitmap, small) or self._planes(words)
        return small(words)

    def _copies_of(self, records: Array) -> Iterator[Bid]:
        words = dtypes.as_words(records).ravel()
        return (bid._replace(bits=bid.bits * words.size / records.size) for bid in lz.bids(words, self.quality))

    def _as_table(self, array: Array, encode_whole: Encode) -> list[Bid]:
        """A tree for each column, or one for all. Each takes its time, so many columns must gain more."""
        if not fields.may_be_table(array):
            return []
        count, by_columns, whole = array.shape[-1], 0.0, 0.0
        if array.size > 4 * _TRIAL_WORDS or count > _TRIAL_COLUMNS:
            rows = array.reshape(-1, count)
            rows = rows[max(len(rows) - _TRIAL_ROWS, 0) // 2 :][:_TRIAL_ROWS]
            tried = rows.T[:: -(-count // _TRIAL_COLUMNS)].copy()
            by_columns = sum(bits_a_word(self.encode(column), column) for column in tried) / len(tried)
            by_columns, whole = by_columns * (0.9 if len(tried) == count else 1), bits_a_word(encode_whole(rows), rows)
        split = partial(fields.split, array, (fields.Field(array.dtype),) * count, self.encode)
        return [Bid(by_columns, split, count / (4 * fields.MAX_FIELDS)), Bid(whole, partial(encode_whole, array))]

    def _floats(self, array: Array, as_weights: Node | None = None) -> Node:
        return best_of(self._for_floats(_normal(array), as_weights), array, self.quality)

    def _for_floats(self, array: Array, as_weights: Node | None) -> Iterator[Bid]:
        # The plain coder looks at words one by one, so a sample tells what it would take.
        picked = array if as_weights or array.size <= 2 * _TRIAL_WORDS else sampling.sample(array, _TRIAL_WORDS).copy()
        trial, words = as_weights or self._planes(picked), _unsigned(array)
        plain = bits_a_word(trial, picked)
        found = Values.of(words)
        yield Bid(
            plain * (found.new_share > 0.01), lambda: trial if picked is array else self._planes(array), is_plain=True
        )
        if array.size < _FEWEST_WORDS:
            yield from lz.bids(words, self.quality)
            return
        if node := self._as_they_were(array, found):
            yield Bid(0, lambda: node)
            is_exact = node.step == exceptions.EXCEPTIONS or node.children[1].size < node.size // 16
            if is_exact and bits_a_word(node, words) < plain and found.common_share < 0.4 and self.quality.doubt <= 0:
                return
        yield from lz.bids(words, self.quality)
        costs = views_of(words, self.quality, is_float=True)[0].costs
        yield from self._for_values(array, found, plain, min(plain, costs.best))
        if costs.best + 0.25 < plain:
            yield Bid(costs.best, partial(self._smooth_floats, array), handicap=0.02)

    def _as_they_were(self, array: Array, found: Values) -> Node | None:
        """Floats without the markers of their gaps, or as the integers that they were made from."""
        if array.dtype not in scaled.DTYPES or "dictionary" in self.spent:
            return None
        if (places := self._find_exceptions(array, array.min().item(), array.max().item())) is not None:
            return exceptions.encode(array, places, self.after("exceptions")._floats, self._table)
        if found.common_share < 0.75 and (lattice := scaled.find_decimal(array) or scaled.find(array)):
            return scaled.encode(array, lattice, self.after("exceptions")._integers, self.encode_residuals)
        return None

    def _smooth_floats(self, array: Array) -> Node:
        integers = self.after("dictionary", "exceptions", "sparse", "matches")._integers
        fits = self.quality.level > 0 and array.dtype in scaled.DTYPES
        fixed = fixed_point.encode(array, integers) if fits else None
        if fixed and not self.quality.has_wavefront:
            return fixed
        ordered = zigzag.encode_order(_unsigned(array), integers)
        return min(ordered, fixed or ordered)

    def _for_values(self, array: Array, found: Values, spread: float, bits: float) -> Iterator[Bid]:
        """The steps for one common value, and for few values. `spread` is the bits of a word without prediction."""
        is_float, common = dtypes.exponent_bits(array.dtype) > 0, found.common_share
        if "sparse" not in self.spent and array.itemsize > 1 and common > (0.04 if is_float else 0.8):
            search = self.after("sparse", "exceptions")
            encode = search._floats if is_float else search._integers
            rest = lambda words: encode(words.view(array.dtype))  # noqa: E731
            yield Bid(bits * (1 - common), partial(sparse.encode, _unsigned(array), found.common, self._bitmap, rest))
        if "dictionary" in self.spent or common > 0.75:
            return
        if array.itemsize > 1:
            wasted = spread - found.entropy - self.quality.gaps
        else:  # Gaps between bytes matter only to prediction.
            wasted = self.quality.level and bits < spread and sampling.skips_levels(array)
        if wasted > 0 or (is_float and found.new_share < 0.25):
            # Ranks are as close together as the values' entropy allows, and prediction saves as much on them.
            hope = 0 if is_float and bits < spread else min(max(bits - wasted, bits / 2), found.entropy)
            yield Bid(hope, partial(self._dictionary, array), handicap=0.01)

    def _find_exceptions(self, array: Array, lowest: float, highest: float) -> Array | None:
        return None if "exceptions" in self.spent or array.itemsize == 1 else exceptions.find(array, lowest, highest)

    def _integers(self, array: Array) -> Node:
        words, lowest, highest = _unsigned(_normal(array)), int(array.min()), int(array.max())
        if lowest == highest:
            return self._planes(words)
        places = self._find_exceptions(array, lowest, highest)
        if places is not None and (
            node := exceptions.encode(array, places, self.after("exceptions")._integers, self._table)
        ):
            return node
        step = sampling.common_step(words, lowest % (1 << (8 * words.itemsize)))
        largest = (highest - lowest) // step
        if dtypes.width_for(largest) < words.itemsize or step > 1 or not 0 <= lowest <= _MAX_OFFSET * largest:
            return ranges.encode(words, lowest, step, largest, self._unsigned)
        return self._unsigned(words)

    def _unsigned(self, words: Array) -> Node:
        """Unsigned integers that start near zero."""
        words = _normal(words)
        return (
            best_of(self._for_unsigned(words), words, self.quality)
            if words.size >= _FEWEST_WORDS
            else self._planes(words)
        )

    def _for_unsigned(self, words: Array) -> Iterator[Bid]:
        prediction, views, found = Prediction(self.quality), views_of(words, self.quality), Values.of(words)
        costs, axis = views[0].costs, _channel_axis(words)
        plain = min(costs.plain, found.whole_entropy + 0.5)
        yield Bid(plain, partial(prediction.plain, words), is_plain=True)
        if self.quality.has_wavefront:
            yield Bid(plain, partial(prediction.magnitudes, words))
        if "matches" not in self.spent:
            yield from lz.bids(words, self.quality, axis)
        if found.new_share < 0.1 and words.max() <= 1:
            yield Bid(0, partial(sparse.encode_bits, words, self._bitmap))
        yield from self._for_values(words, found, costs.unrelated, min(plain, self.quality.hope * costs.best))
        if axis and self.quality.level and "dictionary" not in self.spent and words.shape[axis] * words.itemsize <= 8:
            yield from self._palette(words, axis)
        parts = None if "slices" in self.spent else self.after("slices", "exceptions", "matches")._integers
        for bid in prediction.bids(words, views, parts):  # Areas of one value cost less than a sample says.
            yield bid._replace(bits=bid.bits * (1 - found.common_share / 2))

    def _dictionary(self, array: Array) -> Node | None:
        words = _unsigned(array)
        if (found := dictionary.find(words, 1, min(dictionary.MAX_ENTRIES, words.size // 2))) is None:
            return None
        keys = found[0].astype(words.dtype)
        if dtypes.exponent_bits(array.dtype):
            zigzag.reorder(keys)
            keys = dictionary.by_channel(
                keys.view(f"i{keys.itemsize}"), found[1].reshape(array.shape), _channel_axis(array)
            )
        elif int(keys.max()) < 1.25 * len(keys):
            return None  # The values are as close together as indices would be.
        table = lambda entries: self._table(entries.view(array.dtype))  # noqa: E731
        return dictionary.encode(words, 1, *found, keys, table, self.after("dictionary")._unsigned)

    def _palette(self, words: Array, axis: int) -> Iterator[Bid]:
        """A photograph of few colours, such as a quantized one. Drawings are left to the coders that copy."""
        count, pixels = words.shape[axis], np.moveaxis(words, axis, -1)

        def encode() -> Node | None:
            whole = np.ascontiguousarray(pixels)
            if not (found := dictionary.find(whole, count, _MAX_PALETTE)):
                return None
            colours = found[0].view(words.dtype).reshape(len(found[0]), -1)[:, :count]
            brightness, indices = colours @ np.array([3, 6, 1, 1][:count]), self.after("dictionary")._unsigned
            node = dictionary.encode(whole, count, *found, brightness, self._table, indices)
            return node if axis == -1 else channels.of_planes(words, node)

        if axis == -1 or words.ndim == 3:
            sample = words if axis == -1 else words.reshape(count, -1)[:, :: words[0].size // 2048 | 1].T.copy()
            if (found := Values.of(sample, count)).new_share < 0.5 and found.common_share < 0.4:
                yield Bid(found.entropy / (2 * count), encode)

    def _table(self, table: Array) -> Node:
        return Search(self.quality).after("dictionary", "exceptions").encode(table)

    def _bitmap(self, packed: Array) -> Node:
        ways = [Bid(0, partial(self._planes, packed)), Bid(8, partial(general.STORED.node, packed), is_plain=True)]
        return best_of([*ways, *lz.bids(packed, self.quality)], packed, self.quality)

    def _planes(self, array: Array) -> Node:
        return planes.PLANES.node(array, self.quality.level)


def _channel_axis(array: Array) -> int | None:
    """-1 or -3, if the array has the shape of pictures in colour."""
    if array.ndim >= 3 and array.shape[-1] <= 4 and array.shape[-2] >= MIN_SIDE:
        return -1
    return -3 if array.ndim >= 3 and array.shape[-3] <= 4 else None


def as_chunk(tree: Node, values: Array) -> Chunk:
    """A lone leaf that is also a codec goes under that codec."""
    return Chunk(tree.step.number, flat(tree.parameters)) if tree.step in _ALSO_CODECS else _as_tree(tree, values)


def _as_tree(tree: Node, values: Array) -> Chunk:
    values_crc = checksum.of_values(values) if tree.uses_floats else None
    return Chunk(_TREE, steps.serialize(tree, values), values_crc=values_crc)


class _Transforms(Codec):
    name = "transforms"

    def encode(self, values: Array, settings: Settings) -> Chunk:
        search = Search.at(settings.quality)
        return _as_tree(search.encode(values) if settings.may_predict else search.encode_filtered(values), values)

    def decode(self, chunk: Chunk, out: Array) -> None:
        steps.decode(chunk.encoded_data, dtypes.as_words(out))

    def describe(self, chunk: Chunk) -> Description:
        return Description(steps.describe(chunk.encoded_data))


TRANSFORMS = _Transforms()
