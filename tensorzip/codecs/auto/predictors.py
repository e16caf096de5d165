"""The choice among predictors, and of how to code what they leave."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorzip.codecs import sampling
from tensorzip.codecs.auto import lz
from tensorzip.codecs.entropy import bins, blocks
from tensorzip.codecs.images import channels, wavefront
from tensorzip.codecs.prediction import difference, median, slices, tap_fitting, taps
from tensorzip.codecs.sampling import Neighbours, Strides
from tensorzip.codecs.tree import Encode, Node, bits_a_word
from tensorzip.codecs.values import zigzag
from tensorzip.codecs.weights import planes
from tensorzip.common.dtypes import Array

_MAX_DIFFERENCES = 6
_MIN_PICTURE_SIDE, _MIN_MOSAIC_ROWS = 4, 16
_MIN_LINEAR_AREA = 8192  # Below this, a plane's weights and tables cost more than they save.
_SURE_OF_LINEAR = 2.0  # Bits a byte. The median predictor wins only on pictures flatter than this.
_SIGNAL_ASPECT = 64  # Rows that are this many times longer than they are many are signals, and no picture.
_FEW_BANDS, _MIN_BAND_SIDE = 32, 8
# In bits a word, the savings at which taps get a try: for bytes and for wider words, at each quality.
_WORTH_FITTING = ((math.inf, 0.6, -0.3), (math.inf, 0.0, -0.5))
_SURE_OF_FITTING = 1.2
_NEARLY_CONSTANT = 2.0  # Bits a word. Then a sample says little of prediction.
_MUST_SAVE = (0.0, 0.035, 0.0)  # For each quality, the share by which taps must beat the plain predictors.
_WORTH_REARRANGING, _BANDS_ARE_RELATED = 0.25, 2.0
_WORTH_SLICING, _SURE_OF_SLICING = (0.25, -0.15, -0.15), (0.25, 0.5, 1.0)
_BEYOND_FITTING = 4.0  # Where taps save this much the data may be a polynomial, which differences leave nothing of.


@dataclass(frozen=True, slots=True)
class Prediction:
    """Each method encodes unsigned words that start near zero."""

    quality: int
    channel_axis: int | None = None
    may_fit: bool = True
    may_match: bool = True  # False if the data is known to have no repeats.

    def strides(self, words: Array) -> Strides:
        return Strides.of(words.shape, self.channel_axis == -1)

    def candidates(self, words: Array, near: Neighbours, encode_slices: Encode | None) -> Iterator[Node]:
        """`encode_slices` takes the parts of a stack, if subtracting each slice from the next is allowed."""
        words = words if self.channel_axis else words.squeeze()
        if self.channel_axis is None and self._has_channels_last(words):
            shape = (words.shape[-1], -1, words.shape[-2])
            yield channels.encode(words, lambda moved: self._best_of_planes(moved.reshape(shape)))
            if self.quality < 2:
                return
        yield from self._candidates_as_laid_out(words, near, encode_slices)

    def by_neighbours(self, words: Array) -> Node:
        """The one way that a sample favours, which takes a fraction of the time of trying them."""
        near, (height, width) = Neighbours.of(words, self.strides(words)), (1, 1, *words.shape)[-2:]
        if near.saving <= 0 and near.unrelated > _NEARLY_CONSTANT:
            return self.planes(words) if words.itemsize == 1 else bins.encode(words, self.planes)
        is_signal = height < _MIN_PICTURE_SIDE or width >= _SIGNAL_ASPECT * height
        if is_signal and near.best > 2 * _SURE_OF_FITTING:  # Rounding alone leaves over a bit.
            fitted, saving = self._fitted(words, height, width)
            if fitted and saving > _SURE_OF_FITTING:
                return fitted()
        return next(self._plain_candidates(words, near, height, width))

    def is_mosaic(self, words: Array) -> bool:
        """Whether neighbours are more alike two apart than one apart, as under a camera's colour filter."""
        height, width = (1, *words.shape)[-2:]
        if self.channel_axis or words.size < taps.MIN_WORDS or height < _MIN_MOSAIC_ROWS or width < _MIN_PICTURE_SIDE:
            return False
        near, far = (tap_fitting.prediction_cost(words, step, step * width, reach=2 * width + 2) for step in (1, 2))
        return far + min(_WORTH_REARRANGING, 0.05 * near) < near

    def _best_of_planes(self, words: Array) -> Node:
        return min(self._candidates_as_laid_out(words, Neighbours.of(words, self.strides(words)), None))

    def _has_channels_last(self, words: Array) -> bool:
        """Whether the last axis is of a recording's channels or of an image's bands."""
        *others, count = words.shape
        if not others or words.size < taps.MIN_WORDS:
            return False
        if len(others) == 1:
            return bool(count <= _FEW_BANDS and others[0] >= _SIGNAL_ASPECT * count)
        if min(others[-2:]) < _MIN_BAND_SIDE:
            return False
        row = count * others[-1]
        cost = partial(tap_fitting.prediction_cost, words, reach=row + count + 1)
        moved, kept = cost(count, row), cost(1, count)
        if count < min(others[-2:]):  # As planes, each band can still be predicted from the one before.
            return moved < kept + _BANDS_ARE_RELATED
        if moved + _WORTH_REARRANGING < min(kept, cost(row, 0), cost(1, count, back=row)):
            return True
        # Spectra share a shape, so even a pixel from far away tells how the next band differs.
        far = others[-2] // 2 * row + others[-1] // 2 * count
        beside, *alone = (tap_fitting.prediction_cost(words, 1, 0, reach=far + 1, back=back) for back in (far, 0, 1))
        return beside + _WORTH_REARRANGING < min(alone)

    def _candidates_as_laid_out(self, words: Array, near: Neighbours, encode_slices: Encode | None) -> Iterator[Node]:
        is_interleaved = self.channel_axis == -1
        height, width = words.shape[-3:-1] if is_interleaved else (1, *words.shape)[-2:]
        has_planes = min(height, width) >= _MIN_PICTURE_SIDE
        fitted, fitting = self._fitted(words, height, width)
        is_one_image = words.ndim == 3 and (is_interleaved or (self.channel_axis == -3 and len(words) == 3))
        is_stack = has_planes and len(words) > 1 and words.ndim > 2 and not is_one_image
        if encode_slices and is_stack:
            saving = slices.saving(words, self.strides(words)) - max(fitting, 0)
            if saving > _WORTH_SLICING[self.quality]:
                yield slices.encode(words, encode_slices)
                if saving > _SURE_OF_SLICING[self.quality]:
                    return
        if words.size % 2 == 0 and self.is_mosaic(words):
            # With every other word set apart, the neighbours of a colour are one word and one row back.
            shape = (1 if words.size % (2 * width) else 2, -1, width)
            yield channels.encode(words.reshape(-1, 2), lambda both: self._best_of_planes(both.reshape(shape)))
            return
        if fitted is None:
            yield from self._plain_candidates(words, near, height, width)
            return
        best = fitted()
        if self.quality == 2 or words.itemsize > 2 or not _SURE_OF_FITTING < fitting < _BEYOND_FITTING:
            plain = min(self._plain_candidates(words, near, height, width))
            best = best if best.size < (1 - _MUST_SAVE[self.quality]) * plain.size else plain
        yield best

    def _plain_candidates(self, words: Array, near: Neighbours, height: int, width: int) -> Iterator[Node]:
        is_interleaved, has_planes = self.channel_axis == -1, min(height, width) >= _MIN_PICTURE_SIDE
        # In wide words the median is slow to undo, so it must be clearly the best.
        rival = near.best + 0.1 if words.itemsize <= 2 else min(*near[1:4], near.gradient) - 0.3
        is_picture = has_planes and (self.channel_axis is not None or near.median <= rival)
        if is_picture or (has_planes and self.quality == 2):
            if is_interleaved:
                yield channels.encode(words, lambda planes: self._picture(planes.reshape(1, len(planes), -1, width)))
            else:
                yield self._picture(words.reshape(-1, words.shape[-3] if self.channel_axis else 1, height, width))
        if not is_picture or near.best + 0.75 < near.median:
            yield self._differences(words, near, _MAX_DIFFERENCES)

    def _fitted(self, words: Array, height: int, width: int) -> "tuple[partial[Node] | None, float]":
        """How to code by fitted taps, if that is worth a try, and what it should save."""
        needed = _WORTH_FITTING[words.itemsize > 1][self.quality]
        is_one_picture = words.size == height * width and height >= _MIN_PICTURE_SIDE
        is_photograph = self.channel_axis == -1 or (words.itemsize == 1 and (self.channel_axis or is_one_picture))
        if words.size < taps.MIN_WORDS or needed == math.inf or is_photograph or not self.may_fit:
            return None, 0.0
        if height < _MIN_PICTURE_SIDE or width >= _SIGNAL_ASPECT * height:
            height = 1
        stencil = taps.stencil(words.size // (height * width), height, width, self.quality == 2)
        if (saving := taps.saving(words, stencil)) < needed:
            return None, 0.0
        return partial(taps.predict, words, stencil, 2 * self.quality, self.magnitudes), saving

    def _picture(self, images: Array) -> Node:
        """Planes of shape (images, count, height, width)."""
        _, count, height, width = images.shape
        fits = images.itemsize <= 2 and min(height, width) >= wavefront.MIN_SIDE and height * width >= _MIN_LINEAR_AREA
        adaptive = wavefront.encode(images) if self.quality == 2 and fits else None
        if adaptive and images.itemsize == 1 and bits_a_word(adaptive, images) > _SURE_OF_LINEAR:
            return adaptive
        by_median = partial(median.encode, encode_child=self.magnitudes)
        may_be_colour = count in (3, 4) and images.itemsize <= 4
        is_colour = may_be_colour and channels.are_correlated(images, count, height * width)
        best = channels.encode_colour(images, by_median) if is_colour else by_median(images)
        return min(best, adaptive) if adaptive else best

    def _differences(self, words: Array, near: Neighbours, allowed: int) -> Node:
        """Subtract the nearest neighbour, and again for as long as that helps."""
        strides = self.strides(words)
        bits, stride = min(zip(near[1:4], strides, strict=True))

        def go_on(differences: Array) -> Node:
            near = Neighbours.of(differences, strides)
            if allowed > 1 and min(near[1:4]) < bits - 0.1 and near.saving > -0.3:
                return self._differences(differences, near, allowed - 1)
            return self.residuals(differences)

        return difference.encode(words, stride, go_on)

    def residuals(self, words: Array) -> Node:
        """Wrapping differences."""
        ranked = np.sort(sampling.sample(words).view(f"i{words.itemsize}"))
        low, quarter, middle = (int(ranked[len(ranked) * share // 100]) for share in (1, 25, 50))
        if 0 <= low < 8 * (middle - quarter):  # All upward, as between sorted values, and far from constant.
            return self.magnitudes(words)
        return zigzag.encode(words, middle, self.magnitudes)

    def magnitudes(self, words: Array) -> Node:
        """Small numbers whose variance may differ from place to place."""
        code = partial(blocks.encode, quality=self.quality) if self.quality else self.planes
        best = code(words) if words.itemsize == 1 else bins.encode(words, code)
        # Drawn gradients and edges leave residuals that repeat.
        may_repeat = self.may_match and bits_a_word(best, words) < 1.5 and lz.repeats_itself(words)
        return min(best, lz.leaf(words)) if may_repeat else best

    def planes(self, array: Array) -> Node:
        return planes.PLANES.node(array, self.quality)
