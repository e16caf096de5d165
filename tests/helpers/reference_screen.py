"""A slow decoder of the screen step that follows docs/format/screen.md and shares no code with tensorzip."""

import collections
import itertools

from reference_fractal import Bits

G = 0x9E3779B97F4A7C15


def decode(source, n):
    channels, width = source.varints(2)
    pixels = Screen(Bits(source.rest(), b""), channels, width).decode(n // channels)
    return list(b"".join(pixel.to_bytes(channels, "little") for pixel in pixels))


class Screen:
    def __init__(self, bits, channels, width):
        self.bit, self.channels, self.width = bits.bit, channels, width
        self.p = [0] * (2 * width + 2)
        self.matches, self.misses = [(0, 0)] * (width + 1), [0] * width
        self.match, self.busy, self.is_broken, self.was_broken, self.history = (0, 0), 0, False, False, (0, 0, 0)
        self.tables, self.cache = {}, collections.defaultdict(list)

    def decode(self, count):
        start = len(self.p)
        while len(self.p) < start + count:
            x = (len(self.p) - start) % self.width
            self.near = [self.p[-back] for back in (1, self.width, self.width + 1, self.width - 1)]
            self.other, self.match = sorted([self.match, max(self.matches[x : x + 2])])
            if not self.run(x):
                self.p.append(self.pixel(x))
                self.matches[x], self.misses[x], self.is_broken = self.match, self.busy, False
        return self.p[start:]

    def number(self, *context):
        length = 0
        while length < 8 and self.bit((*context, "length", length)):
            length += 1
        found = min(length, 1)
        for _ in range(length - 1):
            found = 2 * found + self.bit((*context, length, found == 1))
        return found

    def like_w(self, back, most):
        return len(list(itertools.takewhile(lambda k: self.p[k - back] == self.p[-1], range(most))))

    def run(self, x):
        if self.is_broken or len(set(self.near)) > 1:
            return False
        (trust, distance), most = self.match, min(255, self.width - 1 - x)
        span = self.like_w(self.width - 1, most)
        kind = int(span < most)
        if trust > 1:
            agreed = self.like_w(distance, min(span, distance))
            span, kind = (agreed, 2) if agreed < min(span, distance) else (span, 3)
        if not span:
            return False
        self.is_broken = self.was_broken = not self.bit(("whole", span.bit_length(), kind, self.was_broken))
        length = self.number("run", span.bit_length()) if self.is_broken else span
        self.match, self.busy = (0, 0) if self.is_broken else self.match, 0
        self.p += self.p[-1:] * length
        self.matches[x : x + length] = [(0, 0)] * length
        return True

    def look_up(self, table, key):
        slot, check = (table, key % 2**64 >> 48), (key >> 40) % 128
        old_check, place = self.tables.get(slot, (None, 0))
        self.tables[slot] = check, len(self.p)
        return len(self.p) - place if old_check == check else 0

    def pixel(self, x):
        p, (w, n, nw, ne), (trust, distance) = self.p, self.near, self.match
        refused = {w} if self.is_broken else set()

        def held(colour):
            return min(trust + (not w == n == colour), 15), distance

        if trust > 3:
            colour, beside = p[-distance], p[-distance - self.width + 1]
            if self.bit(("trusted", colour == w, colour == n, w == nw, n == nw, beside == ne, trust // 4)):
                self.match, self.busy = held(colour), 0
                return colour
            refused = {colour}
        narrow = (w * G + n) * G
        wide = ((narrow + nw * 2**32 + ne) * G + p[-2] * 2**32 + p[-2 * self.width]) * G
        distances = [distance, self.look_up(0, wide), self.other[1], self.look_up(1, narrow), 1, self.width]
        colours = [p[-back] if back else None for back in distances]
        self.busy = (self.busy + self.misses[x] + 1) // 2
        mood = min(trust // 2, 2) + (trust > 9), w == nw, n == nw, self.busy > 1, self.busy > 5
        for k, colour in enumerate(colours[: 3 if self.busy > 5 else 6]):
            if colour is None or colour in refused:
                continue
            if self.bit(("copy", k, *(each == colour for each in colours[1:]), *mood)):
                if k == 0 or k > 3:
                    self.match = (0, 0) if k else held(colour)
                else:
                    self.match = self.other if colour == colours[2] else (2 if k == 1 else 1, distances[k])
                self.busy = max(self.busy - (2 if k < 3 else 1), 0)
                return colour
            refused.add(colour)
        return self.new_colour()

    def new_colour(self):
        order = [1, 0, 2, 3][: self.channels] if self.channels > 2 else range(self.channels)
        values, self.surprise = [0] * 4, min(self.busy // 2, 3)
        values[order[0]] = self.channel(0, order[0], None)
        ways = self.cache[values[order[0]]]
        way = self.cached(ways) if self.channels > 1 else None
        if way is None:
            for turn in range(1, self.channels):
                values[order[turn]] = self.channel(turn, order[turn], values[1] if order[0] and turn < 3 else None)
            colour, self.match = int.from_bytes(bytes(values), "little"), (0, 0)
        else:
            colour, place = ways.pop(way)
            self.match = 1, len(self.p) - place
        ways[:] = [(colour, len(self.p)), *ways[:1]]
        self.busy = min(self.busy + 1 + (way is None), 9)
        return colour

    def cached(self, ways):
        found = None
        for way, (colour, _) in enumerate(ways[: 1 if self.busy > 5 and not any(self.history) else 2]):
            context = "cached", way, self.surprise, min(self.busy // 3, 2), self.history[:2]
            if colour not in self.near[:2] and self.bit(context):
                found = way
                break
        self.history = found is not None, *self.history[:2]
        return found

    def channel(self, turn, channel, green):
        w, n, nw, ne = ((q >> 8 * channel) % 256 - (0 if green is None else (q >> 8) % 256) for q in self.near)
        spread = min((abs(w - nw) + abs(n - nw) + abs(n - ne)).bit_length(), 7)
        is_smooth = self.busy > 5 and spread < 6
        guess = (5 * w + 4 * n - 2 * nw + ne + 4) // 8 if is_smooth else sorted([w, n, w + n - nw])[1]
        guess, context = (guess + (green or 0)) % 256, ("residual", turn, spread, self.surprise)
        size = self.number(*context)
        self.surprise = min((size.bit_length() + 1) // 2, 3)
        return (guess - size if size and self.bit((*context, "sign", (guess + 64) // 128)) else guess + size) % 256
