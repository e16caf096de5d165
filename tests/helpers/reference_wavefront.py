"""The part of the reference decoder that reads the wavefront step."""

import numpy as np
from reference_lanes import Lanes, frequencies, lowest_number, raw_bits

OWN = [(0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0), (-2, 1), (-1, -2), (-2, -1), (-2, 2)]
EARLIER = [(0, 0), (0, -1), (-1, 0), (-1, -1), (0, 1), (1, 0)]
EARLIER_ERRORS = [(0, 0), (0, 1), (1, 0), (0, -1)]
PLACES, ERROR_PLACES = [OWN[:8], EARLIER, EARLIER[:4]], [OWN, EARLIER_ERRORS, EARLIER_ERRORS[:2]]
LANE = np.arange(32)


def signed(numbers, bits=16):
    return (numbers + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


class Sheet:
    def __init__(self, steps):
        self.cells = np.zeros((steps + 16, 35), np.int64)  # Negative steps and lanes count from the far ends.

    def at(self, step, down, right):
        return self.cells[step + 2 * down + right, LANE + down]

    def write(self, step, numbers, is_busy, is_right, width, period):
        line, above = self.cells[step], self.cells[step + 64 - period]
        line[:32] = np.where(is_busy, numbers, np.where(is_right, self.at(step, 0, -1), self.at(step, -1, 1)))
        line[32] = line[31]
        if step < width + 2:
            line[-2:] = line[0]
        else:
            line[-2:], above[32] = above[30:32], line[0]


def decode(source, n):
    channels, height, width, bits, rate, contexts = source.varints(6)
    planes, scale, period = (
        np.zeros((n // (height * width), height, width), np.int64),
        max(14 - bits, 0),
        max(width + 3, 64),
    )
    steps, parameters = -(-height // 32) * period + 2 * ((height - 1) % 32), []
    for plane in range(len(planes)):
        counts = [sum(map(len, places[: plane % channels + 1])) for places in (PLACES, ERROR_PLACES)]
        parameters.append([source.number()] + [np.array([source.number(2, True) for _ in range(k)]) for k in counts])
    tables = [frequencies(source, 2**11) for _ in range(contexts)]
    lanes, sheets, samples = Lanes(source, 32), [], np.zeros((steps, 32), np.int64)

    for plane, (is_relative, first_weights, spreads) in enumerate(parameters):
        values, errors, weights = Sheet(steps), Sheet(steps), first_weights[:, None].repeat(32, 1)
        sheets = [(values, errors), *sheets[: min(plane % channels, 2)]]
        for step in range(steps):
            band, column = np.divmod(step - 2 * LANE, period)
            x, y, has_band = column - 2, 32 * band + LANE, (band >= 0) & (32 * band < height)
            is_busy, is_right = has_band & (x >= 0) & (x < width) & (y < height), has_band & (x >= width)

            near = [
                e.at(step, *place) for (_, e), places in zip(sheets, ERROR_PLACES, strict=False) for place in places
            ]
            level = np.clip(signed(spreads @ signed(np.abs(near)), 32) >> 4 + scale, 0, 2**21) + 4
            doublings = np.array([int(number).bit_length() - 1 for number in level])
            context = np.where(is_busy, 2 * doublings + (level >> doublings - 1) - 5, 0)
            tokens = lanes.tokens([tables[min(number, contexts - 1)] for number in context])
            low = lanes.bits([raw_bits(token, 2) for token in tokens])
            residual = np.array([lowest_number(token, 2) for token in tokens]) + low

            west, north, corner = values.at(step, 0, -1), values.at(step, -1, 0), values.at(step, -1, -1)
            median = north + np.sort([0 * west, signed(west - north), signed(west - corner)], 0)[1]
            features = [values.at(step, *place) - median for place in PLACES[0]]
            for (v, e), places in zip(sheets[1:], PLACES[1:], strict=False):
                features += [e.at(step, 0, 0)] + [v.at(step, *place) - v.at(step, 0, 0) for place in places[1:]]
            features, under = signed(np.array(features)), samples[step] * is_relative
            expected = 16 * signed(median + under) + (signed((weights * features).sum(0), 32) >> 8)
            if bits < 16:
                expected = np.clip(expected, -(2 ** (bits + scale + 3)), 2 ** (bits + scale + 3) - 2 ** (scale + 4))
            halves, moved = (expected >> scale + 3) + 1, np.where(residual % 2, -(residual + 1) // 2, residual // 2)
            sample = signed(halves // 2 + np.where(halves % 2, -moved, moved), bits)
            planes[plane, y[is_busy], x[is_busy]] = sample[is_busy] + 2 ** (bits - 1)
            samples[step] = sample << scale
            error = signed(samples[step] - (expected + 8 >> 4))
            values.write(step, signed(samples[step] - under), is_busy, is_right, width, period)
            errors.write(step, error, is_busy, is_right, width, period)

            norm = sum(np.minimum(np.abs(features[k::2]).sum(0), 65535) for k in (0, 1)) + 2 * np.abs(error) + 640
            inverse = 2**23 // norm
            gain = np.clip(((error * inverse >> 9) * inverse >> 7) * rate + 32 >> 6, -32768, 32767) * is_busy
            change = features * gain >> 16
            weights = signed(weights + np.roll(weights, 1, 1) + change + (change < 0) + step % 2) >> 1
    assert not lanes.words
    return planes.ravel()
