"""A slow decoder of the fractal codec that follows docs/format/fractal.md and shares no code with tensorzip."""

import collections
import itertools

import numpy as np


def decode(source, shape):
    flags = source.varint()
    weights = np.frombuffer(source.take(44), "i1").reshape(11, 4).astype(int) if flags & 2 else None
    height, width, channels = (*shape[1:], shape[0]) if flags & 1 else (*shape, 1)[:3]
    planes = [plane(source, height, width, weights)[:height, :width]]
    if channels == 3:
        halves = [plane(source, -(-height // 2), -(-width // 2), weights) for _ in range(2)]
        [y], (o, g) = planes, [doubled(doubled(half).T).T[:height, :width] - 2048 for half in halves]
        planes = [clamp(y - g + o), clamp(y + g), clamp(y - g - o)]
    return (np.stack(planes, 0 if flags & 1 else -1) + 8 >> 4).astype("u1").ravel()


def clamp(samples):
    return np.clip(samples, 0, 4080)


def doubled(samples):
    around = np.pad(samples, [(1, 1), (0, 0)], "edge")
    both = np.stack([3 * samples + around[:-2], 3 * samples + around[2:]], axis=1)
    return both.reshape(-1, samples.shape[1]) + 2 >> 2


class Bits:
    def __init__(self, coded, plain):
        self.coded, self.plain_bits = itertools.chain(coded, itertools.repeat(0)), int.from_bytes(plain, "little")
        self.low, self.high, self.code = 0, 2**32 - 1, int.from_bytes(itertools.islice(self.coded, 4), "big")
        self.contexts = collections.defaultdict(lambda: (2**15, 0))

    def plain(self, count):
        self.plain_bits, found = divmod(self.plain_bits, 2**count)
        return found

    def bit(self, context):
        p, n = self.contexts[context]
        middle = self.low + ((self.high - self.low) * p >> 16)
        bit = self.code <= middle
        self.low, self.high = (self.low, middle) if bit else (middle + 1, self.high)
        while self.low >> 24 == self.high >> 24:
            shifted = self.low << 8, self.high << 8 | 255, self.code << 8 | next(self.coded)
            self.low, self.high, self.code = (number % 2**32 for number in shifted)
        self.contexts[context] = p + ((65504 if bit else 96) - p >> min((n + 2).bit_length(), 6)), min(n + 1, 255)
        return int(bit)

    def tree(self, context, count):
        node = 1
        for _ in range(count):
            node = 2 * node + self.bit(context + node)
        return node - 2**count

    def magnitude(self, context):
        ones = 0
        while ones < 14 and self.bit(context + ones):
            ones += 1
        return ones and (2 + self.bit(context + 16 + ones)) * 2 ** (ones - 1) + self.plain(ones - 1) - 1


class Quadtree:
    """What each cell remembers, and the leaves that have a map."""

    def __init__(self, bits, step, height, width):
        self.bits, self.step, self.height, self.width, self.maps = bits, step, height, width, []
        self.levels, self.means, self.has_map = np.zeros((3, height // 2, width // 2), int)
        for y, x in itertools.product(range(0, height, 32), range(0, width, 32)):
            self.block(x, y, 4)

    def block(self, x, y, level):
        if x >= self.width or y >= self.height:
            return
        side, row, column = 2 << level, y // 2, x // 2
        near = [(row, column - 1)] * (x > 0) + [(row - 1, column)] * (y > 0)

        def a_and_b(cells):
            return [int(cells[near[i]]) if near else 0 for i in (0, -1)]

        reaches_outside = x + side > self.width or y + side > self.height
        if reaches_outside or (level and self.bits.bit(3 * level + sum(n < level for n in a_and_b(self.levels)))):
            for down, right in itertools.product((0, side // 2), repeat=2):
                self.block(x + right, y + down, level - 1)
            return
        has_map = level and self.bits.bit(16 + 32 * level + sum(a_and_b(self.has_map)))
        if has_map:
            self.maps.append((x, y, level, *self.map(level)))
        cells = np.s_[row : row + side // 2, column : column + side // 2]
        self.means[cells] = self.mean(row, column, level, has_map)
        self.levels[cells], self.has_map[cells] = level, has_map

    def map(self, level):
        window = min(self.bits.tree(24 + 32 * level, 3), 5)
        m, k, w = 4 * level + min(window, 3), 2 if level <= 2 else 3, (0, 2, 3, 4, 5, 6)[window]
        turn = self.bits.tree(256 + 8 * m, 3) if window < 3 else self.bits.plain(3)
        sign = -1 if self.bits.bit(520 + 16 * m + (turn == 0) + 2 * (turn == 3)) else 1
        scale = sign * ((self.bits.tree(512 + 16 * m, k) + 1) * 252 >> k)
        return turn, scale, self.bits.plain(w) - (2**w >> 1), self.bits.plain(w) - (2**w >> 1)

    def mean(self, row, column, level, has_map):
        left = int(self.means[row : row + 2**level, column - 1].sum()) >> level
        above = int(self.means[row - 1, column : column + 2**level].sum()) >> level
        corner, step = int(self.means[row - 1, column - 1]), max(1, self.step >> level)
        if row and column:
            predicted, unrest = 5 * (left + above) - 2 * corner >> 3, abs(left - corner) + abs(above - corner)
        else:
            predicted, unrest = left if column else above if row else 2040, 0
        size = self.bits.magnitude(1024 + 32 * (4 * min((unrest // step).bit_length(), 5) + 2 * has_map + (level > 2)))
        return clamp(predicted + (-size if size and self.bits.plain(1) else size) * step)


def plane(source, height, width, weights):
    step, *sizes = source.varints(3)
    tree = Quadtree(Bits(*map(source.take, sizes)), step, height + -height % 4, width + -width % 4)
    samples = tree.means.repeat(2, 0).repeat(2, 1)
    for _ in range(5):
        halved = samples[::2, ::2] + samples[::2, 1::2] + samples[1::2, ::2] + samples[1::2, 1::2] + 2 >> 2
        for x, y, level, turn, scale, dx, dy in tree.maps:
            side, left, top = 2 << level, (x >> level) - 1 + dx << level - 1, (y >> level) - 1 + dy << level - 1
            domain = halved[top : top + side, left : left + side]
            domain = (domain.T if turn & 4 else domain)[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
            offset = 256 * tree.means[y // 2, x // 2] + 128 - (scale * domain.sum() >> 2 * level + 2)
            samples[y : y + side, x : x + side] = clamp(scale * domain + offset >> 8)
    if weights is not None:
        levels = tree.levels.repeat(2, 0).repeat(2, 1)
        filter_seams(samples, levels, weights)
        filter_seams(samples.T, levels.T, weights)
    return samples


def filter_seams(samples, levels, weights):
    for y, x in np.ndindex(samples.shape):
        if y and y % (2 << levels[y, x]) == 0:
            level, before = min(levels[y - 1 : y + 1, x]), samples[:, x].copy()
            for nearest, away in (y - 1, -1), (y, 1):
                q1, q0, p0, p1 = before[nearest + away * np.arange(-2, 2)]
                features = [np.clip(q0 - p0, -96, 96), *np.clip([q0 - p0, p1 - p0, q1 - q0], -640, 640)]
                for distance in range((1, 2, 4, 4, 4)[level]):
                    gain = weights[(0, 1, 3, 7, 7)[level] + distance] @ features + 64 >> 7
                    samples[nearest + away * distance, x] = clamp(before[nearest + away * distance] + gain)
