"""The automatic choice: the bids of the steps that change values, and the order in which a chunk meets them."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorzip.codecs import general, sampling
from tensorzip.codecs.auto import lz
from tensorzip.codecs.auto.bidding import FEW, HALF, LITTLE, MOST, PASS, QUALITIES, SOME, TRIAL, Bid, Quality, best_of
from tensorzip.codecs.auto.predictors import MIN_SIDE, Prediction, views_of
from tensorzip.codecs.images import channels
from tensorzip.codecs.protocol import Settings
from tensorzip.codecs.sampling import Values
from tensorzip.codecs.tree import Encode, Node, bits_a_word
from tensorzip.codecs.values import dictionary, exceptions, fields, fixed_point, ranges, scaled, sparse, zigzag
from tensorzip.codecs.weights import planes, shortcut
from tensorzip.common import dtypes
from tensorzip.common.dtypes import UNSIGNED, Array

_FEWEST_WORDS = 32  # Fewer do not repay a step.
_TRIAL_ROWS, _TRIAL_COLUMNS = 1024, 16
_PALETTE_BITS, _ROW_BITS = 12, 15  # A chunk may hold several images, with a palette each.
_BRIGHTNESS = (3, 6, 1, 1, 1, 1, 1, 1)  # Of each channel.


def _unsigned(array: Array) -> Array:
    return array.view(UNSIGNED[array.itemsize])


def _normal(array: Array) -> Array:
    return array.squeeze() if array.size > 1 else array.reshape(-1)


class Search(NamedTuple):
    """Each method encodes a C-contiguous array. `spent` names the steps above it, which would find nothing more.

    Records and tables are split into columns, floats become integers, and integers become small unsigned ones. At each
    of these stages the coders that need no further step bid too.
    """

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
        """Any dtype, once the shortcut for weights has been tried."""
        array, width, is_float = _normal(array), dtypes.word_size(array.dtype), dtypes.exponent_bits(array.dtype) > 0
        if array.dtype.names and (found := fields.of_record(array.dtype)) and array.size >= _FEWEST_WORDS:
            node = self._records(array, found)
        elif width < array.itemsize:  # Complex numbers, strings and records get an axis of words.
            return self.encode(array.reshape(-1, *array.shape[-2:], 1).view(f"{'f' if is_float else 'u'}{width}"))
        elif is_float:
            node = self._table(array, self._floats) or self._floats(array, as_weights)
        else:
            integers = array.view(f"i{width}") if array.dtype.kind in "imM" else _unsigned(array)
            node = self._table(integers, self._integers) or self._integers(integers)
        return min(general.STORED.node(array), node)

    def encode_filtered(self, array: Array) -> Node:
        """After the Sub filter, which the caller has chosen in place of ours."""
        words = _normal(dtypes.as_words(array))
        return self._smallest(words, general.STORED.node, self._planes, Prediction(self.quality).residuals)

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
        words = _unsigned(residuals).ravel()
        small = partial(zigzag.encode, centre=0, encode_child=Prediction(self.quality).magnitudes)
        if np.count_nonzero(words) < words.size // 4:
            return sparse.encode(words, 0, self._bitmap, small) or self._planes(words)
        return small(words)

    # Records and tables

    def _records(self, records: Array, parts: tuple[fields.Field, ...]) -> Node:
        words = dtypes.as_words(records).ravel()
        return self._smallest(words, lambda _: fields.split(records, parts, self.encode))

    def _table(self, array: Array, encode_whole: Encode) -> Node | None:
        """A tree for each column, or one for all. Each takes its time, so many columns must gain more."""
        if not fields.may_be_table(array):
            return None
        count, by_columns, whole = array.shape[-1], 0.0, 0.0
        if array.size > 4 * TRIAL or count > _TRIAL_COLUMNS:
            rows = array.reshape(-1, count)
            rows = rows[max(len(rows) - _TRIAL_ROWS, 0) // 2 :][:_TRIAL_ROWS]
            tried = rows.T[:: -(-count // _TRIAL_COLUMNS)].copy()
            by_columns = sum(bits_a_word(self.encode(column), column) for column in tried) / len(tried)
            whole = bits_a_word(encode_whole(rows), rows)
        split = partial(fields.split, array, (fields.Field(array.dtype),) * count, self.encode)
        apart = Bid(by_columns * self.quality.hope, split, count / (4 * fields.MAX_FIELDS))
        together = Bid(whole, partial(encode_whole, array))
        if apart.handicapped() >= whole:
            return best_of([apart, together], array, self.quality)
        # Rows may repeat from farther away than the trial saw.
        return best_of([apart.times(0), together, *lz.bids(_unsigned(array), self.quality)], array, self.quality)

    # Floats

    def _floats(self, array: Array, as_weights: Node | None = None) -> Node:
        return best_of(self._bids_for_floats(_normal(array), as_weights), array, self.quality)

    def _bids_for_floats(self, array: Array, as_weights: Node | None) -> Iterator[Bid]:
        # The plain coder looks at words one by one, so a sample tells what it would take.
        picked = array if as_weights or array.size <= 2 * TRIAL else sampling.sample(array, TRIAL).copy()
        trial, words = as_weights or self._planes(picked), _unsigned(array)
        plain, found = bits_a_word(trial, picked), Values.of(words)
        is_telling = found.entropy > 0  # A trial on one or two values is all header.
        yield Bid(0, lambda: trial) if picked is array else Bid(plain * is_telling, partial(self._planes, array))
        node = self._as_they_were(array) if array.size >= _FEWEST_WORDS and found.common_share < MOST else None
        is_explained = False
        if node:
            yield Bid(0, lambda: node)
            is_exact = node.step == exceptions.EXCEPTIONS or node.children[1].size < FEW * node.size + _FEWEST_WORDS
            is_explained = is_exact and bits_a_word(node, words) < plain
        if is_explained and found.common_share < HALF:
            return  # The integers have had the bids that follow.
        yield from lz.bids(words, self.quality)
        if array.size < _FEWEST_WORDS:
            return
        smooth = views_of(words, self.quality, is_float=True)[0].costs.best
        if "sparse" not in self.spent and found.common_share > FEW:  # A common float pays in each of its bytes.
            yield Bid(min(plain, smooth) * (1 - found.common_share), partial(self._sparse, array, found.common))
        if not is_explained:
            if found.common_share < MOST and (found.new_share < SOME or plain > found.entropy + self.quality.gaps):
                yield Bid(min(found.entropy, smooth) * HALF, partial(self._dictionary, array))
            if smooth + LITTLE < plain:
                yield Bid(smooth * found.discount, partial(self._smooth_floats, array), PASS)

    def _as_they_were(self, array: Array) -> Node | None:
        """Floats without the markers of their gaps, or as the integers that they were made from."""
        if array.dtype not in scaled.DTYPES or "dictionary" in self.spent:
            return None
        inner = self.after("exceptions")
        if node := self._without_exceptions(array, array.min().item(), array.max().item(), inner._floats):
            return node
        if lattice := scaled.find_decimal(array) or scaled.find(array):
            return scaled.encode(array, lattice, inner._integers, self.encode_residuals)
        return None

    def _smooth_floats(self, array: Array) -> Node:
        integers = self.after("dictionary", "exceptions", "sparse", "matches")._integers
        fits = self.quality.level > 0 and array.dtype in scaled.DTYPES
        fixed = fixed_point.encode(array, integers) if fits else None
        if fixed and not self.quality.is_thorough and sampling.Repeats.of(array).flat_share < FEW:
            return fixed  # In a run, it would store the same low bits again and again.
        ordered = zigzag.encode_order(_unsigned(array), integers)
        return min(ordered, fixed or ordered)

    # Integers

    def _integers(self, array: Array) -> Node:
        words, lowest, highest = _unsigned(_normal(array)), int(array.min()), int(array.max())
        if lowest == highest:
            return self._planes(words)
        inner, fits_a_byte = self.after("exceptions"), dtypes.width_for(highest - lowest) == 1
        if not fits_a_byte and (node := self._without_exceptions(array, lowest, highest, inner._integers)):
            return node
        step = sampling.common_step(words, lowest % (1 << (8 * words.itemsize)))
        largest = (highest - lowest) // step
        if dtypes.width_for(largest) < words.itemsize or step > 1 or not 0 <= lowest <= largest:
            return ranges.encode(words, lowest, step, largest, self._small_integers)
        return self._small_integers(words)

    def _small_integers(self, words: Array) -> Node:
        """Unsigned ones that start near zero."""
        if words.size < _FEWEST_WORDS:
            return self._planes(words)
        return best_of(self._bids_for_integers(_normal(words)), words, self.quality)

    def _bids_for_integers(self, words: Array) -> Iterator[Bid]:
        prediction, views, found = Prediction(self.quality), views_of(words, self.quality), Values.of(words)
        costs, axis = views[0].costs, _channel_axis(words)
        plain = min(costs.plain, found.whole_entropy) - FEW  # A sample cannot count rare values any closer.
        yield Bid(plain, partial(prediction.plain, words))
        if self.quality.is_thorough:
            yield Bid(plain, partial(prediction.magnitudes, words))
        if "matches" not in self.spent:
            yield from lz.bids(words, self.quality, axis)
        if found.new_share < SOME and words.max() <= 1:
            yield Bid(0, partial(sparse.encode_bits, words, self._bitmap))
        if self._wastes_values(words, found, costs):
            yield Bid(0, partial(self._dictionary, words))
        yield from self._palette(words, axis)
        parts = None if "slices" in self.spent else self.after("slices", "exceptions", "matches")._integers
        yield from (bid.times(found.discount) for bid in prediction.bids(words, views, parts))

    def _wastes_values(self, words: Array, found: Values, costs: sampling.Costs) -> bool:
        if words.itemsize > 1 and costs.unrelated > found.entropy + self.quality.gaps:
            return True
        is_predicted = self.quality.level and LITTLE < costs.best < costs.unrelated  # Then narrow gaps matter.
        return bool(is_predicted and found.new_share < MOST and sampling.skips_levels(words, found.common))

    # Floats and integers alike

    def _without_exceptions(self, array: Array, lowest: float, highest: float, encode_rest: Encode) -> Node | None:
        if "exceptions" in self.spent:
            return None
        places = exceptions.find(array, lowest, highest)
        return None if places is None else exceptions.encode(array, places, encode_rest, self._entries)

    def _sparse(self, floats: Array, common: int) -> Node | None:
        rest = self.after("sparse", "exceptions")._floats
        return sparse.encode(_unsigned(floats), common, self._bitmap, lambda words: rest(words.view(floats.dtype)))

    def _dictionary(self, array: Array) -> Node | None:
        words, most = _unsigned(array), min(dictionary.MAX_ENTRIES, array.size // 2)
        if "dictionary" in self.spent or (found := dictionary.find(words, 1, most)) is None:
            return None
        keys, indices = found[0].astype(words.dtype), found[1].reshape(array.shape)
        if dtypes.exponent_bits(array.dtype):
            zigzag.reorder(keys)
            keys = dictionary.by_channel(keys.view(f"i{keys.itemsize}"), indices, _channel_axis(array))
        elif sampling.bits_in_gaps(words, np.sort(keys), words.size) < LITTLE:
            return None

        def table(entries: Array) -> Node:
            return self._entries(entries.view(array.dtype))

        return dictionary.encode(words, 1, *found, keys, table, self.after("dictionary")._small_integers)

    def _palette(self, words: Array, axis: int | None) -> Iterator[Bid]:
        """A photograph of few colours, or any short rows of few kinds. Drawings are left to the coders that copy."""
        count, most_bits = words.shape[axis or -1], _PALETTE_BITS if axis else _ROW_BITS
        is_spent = ("dictionary" if axis else "palette") in self.spent
        if not self.quality.level or is_spent or count * words.itemsize > len(_BRIGHTNESS):
            return

        def encode() -> Node | None:
            pixels = np.ascontiguousarray(np.moveaxis(words, axis or -1, -1))
            if not (found := dictionary.find(pixels, count, 1 << most_bits)):
                return None
            keys = found[0].view(words.dtype).reshape(len(found[0]), -1)[:, :count] @ _BRIGHTNESS[:count]
            indices = self.after("dictionary", "palette")._small_integers
            node = dictionary.encode(pixels, count, *found, keys, self._entries, indices)
            return channels.of_planes(words, node) if axis == -3 else node

        if axis != -3 or words.ndim == 3:
            step = (words[0].size // TRIAL) | 1
            sample = words.reshape(count, -1)[:, ::step].T.copy() if axis == -3 else words
            found = Values.of(sample, count)
            if found.common_share < HALF and (found.new_share < HALF if axis else found.entropy < most_bits):
                # Prediction halves the indices of a picture, and its palette is small.
                entries = 2**found.entropy * 8 * words.itemsize * count / words.size
                yield Bid(found.entropy / count / 2 if axis else found.entropy / count + entries, encode)

    # Small parts

    def _entries(self, table: Array) -> Node:
        return Search(self.quality).after("dictionary", "exceptions").encode(table)

    def _bitmap(self, packed: Array) -> Node:
        return self._smallest(packed, self._planes, general.STORED.node)

    def _planes(self, array: Array) -> Node:
        return planes.PLANES.node(array, self.quality.level)

    def _smallest(self, words: Array, *ways: Encode) -> Node:
        """Each of these is tried, and zstd bids against them."""
        bids = [Bid(0, partial(encode, words)) for encode in ways]
        return best_of([*bids, *lz.bids(words, self.quality)], words, self.quality)


def _channel_axis(array: Array) -> int | None:
    """-1 or -3, if the array has the shape of pictures in colour."""
    if array.ndim >= 3 and array.shape[-1] <= 4 and array.shape[-2] >= MIN_SIDE:
        return -1
    return -3 if array.ndim >= 3 and array.shape[-3] <= 4 else None
