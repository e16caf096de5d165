"""The bids of the predictors. Mosaics, channels, signals and stacks are one question: which strides predict best?"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorzip.codecs import sampling
from tensorzip.codecs.auto import lz
from tensorzip.codecs.auto.bidding import FEW, FEW_BITS, LITTLE, PASS, SOME, Bid, Quality, best_of, closest
from tensorzip.codecs.entropy import bins, blocks
from tensorzip.codecs.images import channels, wavefront
from tensorzip.codecs.prediction import difference, median, slices, taps
from tensorzip.codecs.sampling import Costs, Strides
from tensorzip.codecs.tree import Encode, Node, bits_a_word
from tensorzip.codecs.values import zigzag
from tensorzip.codecs.weights import planes
from tensorzip.common.dtypes import Array

MIN_SIDE = 8  # A shorter last axis is of channels, and fewer rows make no plane.
_MOST_CHANNELS = 32  # Of a recording.
_SIGNAL_ASPECT = 64  # Rows that are this many times longer than they are many are signals, and no picture.
_MIN_WAVEFRONT_AREA = 8192  # Below this, a plane's weights and tables cost more than they save.


class View(NamedTuple):
    """The words as planes, once every `channels`-th of them has been set apart."""

    channels: int
    planes: int  # That belong together, such as an image's colours.
    height: int
    width: int
    costs: Costs
    handicap: float = 0.0

    @property
    def bits(self) -> float:
        return self.costs.best * (1 + self.handicap)


def views_of(words: Array, quality: Quality, is_float: bool = False) -> list[View]:
    """`words` has no axis of one. The best view comes first."""
    *_, depth, height, width = 1, 1, 1, *words.shape
    measure, found = partial(Costs.of, words, is_float, quality.samples), []
    if words.ndim > 1 and (width <= _MOST_CHANNELS or depth >= MIN_SIDE):
        rows = words.size // (height * width) if depth >= MIN_SIDE // 2 and height < _SIGNAL_ASPECT * depth else 1
        costs = measure(Strides(width, height * width * (rows > 1), 1, width))
        are_channels = width < (min(height, depth) if rows > 1 else height) or _are_spectra(words, measure)
        handicap = -2 * PASS if are_channels else 2 * PASS
        found.append(View(width, width, rows, words.size // (width * rows), costs, handicap))
    if width >= MIN_SIDE or not found:
        found.append(_as_laid_out(words, measure))
    if width % 2 == 0 and min(height, width) >= 2 * MIN_SIDE and words.size % (4 * width) == 0:
        # Under a camera's colour filter, the nearest words of one colour are two apart.
        rows = words.size // (2 * width)
        found.append(View(2, 1, rows, width, measure(Strides(2, 2 * width)), 2 * PASS))
    return sorted(found, key=lambda view: view.bits)


def _are_spectra(words: Array, measure: Callable[[Strides], Costs]) -> bool:
    """Then even a row from far away tells how a row goes on."""
    *_, depth, height, width = 1, *words.shape
    costs = measure(Strides(1, 0, (depth // 16 * height + height // 3) * width))
    return costs.with_before < (1 - PASS) * costs.alone


def _as_laid_out(words: Array, measure: Callable[[Strides], Costs]) -> View:
    *_, depth, height, width = 1, 1, 1, *words.shape
    return View(1, depth, height, width, measure(Strides(1, width * (height > 1), height * width * (depth > 1))))


class Prediction(NamedTuple):
    """Each method encodes unsigned words that start near zero."""

    quality: Quality
    may_match: bool = True  # False if the data is known to have no repeats.

    def bids(self, words: Array, views: list[View], encode_slices: Encode | None) -> list[Bid]:
        bids = [Bid(view.costs.best, partial(self._through, words, view), view.handicap) for view in views]
        by_slices = closest(list(self._slices(words, views, encode_slices)), self.quality) if encode_slices else []
        # Where the screen coder does not bid, zstd takes the residuals of drawings, which repeat.
        may_be_drawn = self.quality.screen and words.ndim > 1
        hope = self.quality.hope if may_be_drawn or views[0].bits > FEW_BITS else SOME
        likely = closest(bids + by_slices, self.quality)
        # A view without channels predicts from the slice before already.
        others = [bid.times(hope if views[0].channels > 1 else 1) for bid in by_slices if bid not in likely]
        return [bid.times(hope) for bid in likely] + others

    def _slices(self, words: Array, views: list[View], encode: Encode) -> Iterator[Bid]:
        """Along each axis that the best view does not predict along, and along its bands."""
        view = min(views, key=lambda view: view.channels > _MOST_CHANNELS)
        west, north = view.channels, view.channels * view.width * (view.height > 1)
        for axis in range(1, words.ndim - 1 - (view.channels == words.shape[-1])):
            stack = words.reshape(-1, *words.shape[axis:])
            if (len(stack), axis) != (3, words.ndim - 2):  # Those may be colours.
                costs = Costs.of(words, False, self.quality.samples, Strides(west, north, stack[0].size))
                left = costs.with_before / costs.alone
                if left < 1 + PASS + max(self.quality.doubt, 0):
                    bits = left * view.costs.best if west > 1 else costs.with_before  # Channels go on gaining.
                    yield Bid(bits, partial(slices.encode, stack, encode), SOME * (left + FEW - 1))
        view = views[0]
        if view.channels == view.planes > 4 and view.height > 1 and view.costs.with_before < view.costs.alone:
            bands, shape = partial(channels.encode, words.reshape(-1, view.channels)), (-1, view.height, view.width)
            by_bands = partial(bands, lambda moved: slices.encode(moved.reshape(shape), encode))
            yield Bid(view.costs.with_before, by_bands, view.handicap - PASS)

    def as_laid_out(self, words: Array) -> Node:
        """The one way that a small sample favours, which takes a fraction of the time of the bidding."""
        view = _as_laid_out(words, partial(Costs.of, words, False, self.quality.samples // 2))
        if FEW_BITS < view.costs.plain <= view.costs.best:
            return self.plain(words)
        # Rounding alone leaves over a bit, and taps gain enough only on signals.
        is_signal = view.width >= _SIGNAL_ASPECT * view.height and view.costs.best > 2 * FEW_BITS
        hurried = self.quality._replace(doubt=0, taps=5 * PASS if is_signal else math.inf)
        return Prediction(hurried, self.may_match)._through(words, view)

    def _through(self, words: Array, view: View) -> Node:
        def encode(moved: Array) -> Node:
            stack = moved.reshape(-1, view.planes, view.height, view.width)
            return best_of([bid.times(0) for bid in self._predictors(stack, view.costs)], stack, self.quality)

        return encode(words) if view.channels == 1 else channels.encode(words.reshape(-1, view.channels), encode)

    def _predictors(self, stack: Array, costs: Costs) -> list[Bid]:
        """Those that are worth trying. `stack` has the shape (images, planes, height, width)."""
        _, count, height, width = stack.shape
        is_colour = count in (3, 4) and stack.itemsize <= 4 and costs.median_with_before < costs.median
        bits = costs.median_with_before if is_colour else costs.median
        cheap, slow = [], self._wavefront(stack, costs, is_colour)
        if height >= MIN_SIDE // 2:
            encode = partial(median.encode, encode_child=self.magnitudes)
            by_median = partial(channels.encode_colour, stack, encode) if is_colour else partial(encode, stack)
            cheap.append(Bid(bits, by_median, PASS if stack.itemsize > 2 else -PASS))  # It is slow in wide words.
            if is_colour and stack.itemsize == 1 and bits < costs.differences + FEW_BITS / 2:  # A photograph.
                return slow if slow and bits > FEW_BITS else cheap + slow
        strides = np.repeat((1, width, height * width), costs.orders).tolist()
        cheap.append(Bid(costs.differences, partial(self._differences, stack, strides)))
        return [*closest(cheap, self.quality), *self._taps(stack, costs), *slow]

    def _wavefront(self, stack: Array, costs: Costs, is_colour: bool) -> list[Bid]:
        """No sample tells what it would take, so it is always tried where it fits."""
        height, width = stack.shape[-2:]
        if not is_colour and costs.with_before >= (1 - 2 * PASS) * costs.alone:  # The planes are unrelated.
            is_small = height * width < _MIN_WAVEFRONT_AREA
            stack = stack.reshape((1, 1, -1, width) if is_small else (-1, 1, height, width))
        fits = stack.itemsize <= 2 and min(height, width) >= wavefront.MIN_SIDE
        pays = self.quality.is_thorough and stack[0, 0].size >= _MIN_WAVEFRONT_AREA and costs.best > LITTLE
        return [Bid(0, partial(wavefront.encode, stack))] if fits and pays else []

    def _taps(self, stack: Array, costs: Costs) -> Iterator[Bid]:
        if stack.size < taps.MIN_WORDS or self.quality.taps == math.inf or not costs.differences:
            return
        height, width = stack.shape[-2:]
        height = 1 if height < MIN_SIDE // 2 or width >= _SIGNAL_ASPECT * height else height
        stencil = taps.stencil(stack.size // (height * width), height, width, self.quality.is_thorough)
        encode = partial(taps.predict, stack, stencil, 2 * self.quality.level, self.magnitudes)
        handicap = self.quality.taps * (4 if stack.itemsize == 1 else 1)  # They take as long for a byte as for more.
        bid = Bid((costs.simple - taps.saving(stack, stencil)) * (1 - 2 * PASS), encode, handicap)  # Spans adapt.
        if bid.handicapped() < min(costs.differences, costs.median) * (1 + self.quality.doubt):
            yield bid

    def _differences(self, words: Array, strides: list[int]) -> Node:
        if not strides:
            return self.residuals(words)
        return difference.encode(words, strides[0], lambda differences: self._differences(differences, strides[1:]))

    def residuals(self, words: Array) -> Node:
        """Wrapping differences."""
        ranked = np.sort(sampling.sample(words).view(f"i{words.itemsize}"))
        low, quarter, middle = (int(ranked[len(ranked) * share // 100]) for share in (1, 25, 50))
        if 0 <= low < 8 * (middle - quarter):  # All upward, as between sorted values, and far from constant.
            return self.magnitudes(words)
        return zigzag.encode(words, middle, self.magnitudes)

    def magnitudes(self, words: Array) -> Node:
        """Small numbers whose variance may differ from place to place."""
        best = self.plain(words, self._blocks if self.quality.level else None)
        return lz.or_matches(words, best) if self.may_match else best

    def _blocks(self, symbols: Array) -> Node:
        coded = blocks.encode(symbols, self.quality.level)
        is_sparse = self.may_match and bits_a_word(coded, symbols) < LITTLE
        return min(coded, self.plain(symbols)) if is_sparse else coded

    def plain(self, words: Array, code: Callable[[Array], Node] | None = None) -> Node:
        code = code or partial(planes.PLANES.node, quality=self.quality.level)
        return code(words) if words.itemsize == 1 else bins.encode(words, code)
