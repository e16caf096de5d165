/* docs/format/screen.md */
#include <stdlib.h>

#include "entropy.h"
#include "frame.h"

typedef struct {
    u32 trust, distance;
} Match;

typedef struct {
    u32 check, place;
} Slot;

typedef struct {
    u32 colour, place; /* Place 0 is never a pixel's, so it marks an absent pair. */
} Pair;

typedef struct {
    Context length[8], bits[9][2], sign[3];
} NumberContexts;

typedef struct {
    BinaryCoder coder;
    u32 channels, width, *p, i, x;
    u32 west, north, northwest, northeast;
    Match match, other, *matches;
    u32 busy, history, surprise;
    u8 *misses;
    bool is_broken, was_broken;
    Slot tables[2][1 << 16];
    Pair cache[256][2];
    Context whole[9][4][2], trusted[32][4], copy[6][32][4][4][3], cached[2][4][3][4];
    NumberContexts run[9], residual[4][8][4];
} Screen;

static const Match NO_MATCH = {0, 0};

static bool is_less(Match a, Match b) { return a.trust != b.trust ? a.trust < b.trust : a.distance < b.distance; }

static u32 number(Screen *s, NumberContexts *contexts) {
    unsigned k = 0;
    while (k < 8 && read_bit(&s->coder, &contexts->length[k])) k++;
    u32 v = k > 0;
    for (unsigned j = 1; j < k; j++) v = 2 * v + read_bit(&s->coder, &contexts->bits[k][v == 1]);
    return v;
}

static u32 count_like_west(const Screen *s, u32 distance, u32 limit) {
    u32 count = 0;
    while (count < limit && s->p[s->i - distance + count] == s->west) count++;
    return count;
}

/* Says whether there was a run. */
static bool read_run(Screen *s, Call *call) {
    if (s->is_broken || s->west != s->north || s->west != s->northwest || s->west != s->northeast) return false;
    u32 limit = MIN(255, s->width - 1 - s->x), span = count_like_west(s, s->width - 1, limit), kind = span < limit;
    if (s->match.trust > 1) {
        limit = MIN(span, s->match.distance);
        u32 agreed = count_like_west(s, s->match.distance, limit);
        kind = agreed < limit ? 2 : 3;
        if (agreed < limit) span = agreed;
    }
    if (!span) return false;
    s->is_broken = s->was_broken = !read_bit(&s->coder, &s->whole[bit_length(span)][kind][s->was_broken]);
    u32 length = span;
    if (s->is_broken) {
        length = number(s, &s->run[bit_length(span)]);
        require(call, length < span);
        s->match = NO_MATCH;
    }
    for (u32 k = 0; k < length; k++) {
        s->p[s->i++] = s->west;
        s->matches[s->x + k] = NO_MATCH;
    }
    s->busy = 0;
    return true;
}

static int byte_of(u32 colour, u32 channel, bool is_relative) {
    return (int)(colour >> 8 * channel & 255) - (is_relative ? (int)(colour >> 8 & 255) : 0);
}

/* `colour` has the channels of the earlier turns. */
static u32 read_channel(Screen *s, u32 turn, u32 channel, u32 colour) {
    bool is_relative = s->channels >= 3 && channel % 2 == 0;
    int w = byte_of(s->west, channel, is_relative), nw = byte_of(s->northwest, channel, is_relative);
    int n = byte_of(s->north, channel, is_relative), ne = byte_of(s->northeast, channel, is_relative);
    unsigned spread = MIN(bit_length((u64)(abs(w - nw) + abs(n - nw) + abs(n - ne))), 7);
    int64_t predicted = s->busy > 5 && spread < 6 ? (5 * w + 4 * n - 2 * nw + ne + 4) >> 3 : signed_median(w, n, nw);
    u32 guess = ((u32)predicted + (is_relative ? colour >> 8 : 0)) & 255;
    NumberContexts *contexts = &s->residual[turn][spread][s->surprise];
    u32 size = number(s, contexts);
    s->surprise = MIN((bit_length(size) + 1) / 2, 3);
    bool is_negative = size && read_bit(&s->coder, &contexts->sign[(guess + 64) / 128]);
    return (is_negative ? guess - size : guess + size) & 255;
}

/* Gives the pair that is a hit, or -1. */
static int look_in_cache(Screen *s, const Pair *pairs) {
    int hit = -1, count = s->busy > 5 && !s->history ? 1 : 2;
    for (int j = 0; j < count && hit < 0 && pairs[j].place; j++)
        if (pairs[j].colour != s->west && pairs[j].colour != s->north &&
            read_bit(&s->coder, &s->cached[j][s->surprise][MIN(s->busy / 3, 2)][s->history & 3]))
            hit = j;
    s->history = (s->history << 1 | (hit >= 0)) & 7;
    return hit;
}

static u32 read_new_colour(Screen *s) {
    u32 first = s->channels >= 3;
    s->surprise = MIN(s->busy / 2, 3);
    u32 byte = read_channel(s, 0, first, 0), colour = byte << 8 * first;
    Pair *pairs = s->cache[byte];
    int hit = s->channels > 1 ? look_in_cache(s, pairs) : -1;
    if (hit >= 0) {
        colour = pairs[hit].colour;
        s->match = (Match){1, s->i - pairs[hit].place};
    } else {
        for (u32 turn = 1; turn < s->channels; turn++) {
            u32 channel = turn == 1 ? 1 - first : turn;
            colour |= read_channel(s, turn, channel, colour) << 8 * channel;
        }
        s->match = NO_MATCH;
    }
    if (hit != 0) pairs[1] = pairs[0];
    pairs[0] = (Pair){colour, s->i};
    s->busy = MIN(s->busy + (hit >= 0 ? 1 : 2), 9);
    return colour;
}

static u32 look_up(Screen *s, int table, u64 key) {
    Slot *slot = &s->tables[table][key >> 48], old = *slot;
    *slot = (Slot){(u32)(key >> 40 & 127), s->i};
    return old.place && old.check == slot->check ? s->i - old.place : 0;
}

static void hold(Screen *s, u32 colour) {
    if (s->match.trust < 15 && (colour != s->west || colour != s->north)) s->match.trust++;
}

static u32 read_pixel(Screen *s) {
    const u64 G = UINT64_C(0x9E3779B97F4A7C15), ABSENT = UINT64_MAX;
    const u32 *p = s->p, i = s->i, trust = s->match.trust;
    unsigned flatness = 2u * (s->west == s->northwest) + (s->north == s->northwest);
    u64 refused = s->is_broken ? s->west : ABSENT;
    if (trust > 3) {
        u32 colour = p[i - s->match.distance], beside = p[i - s->match.distance - s->width + 1];
        unsigned likeness = 4u * (colour == s->west) + 2u * (colour == s->north) + (beside == s->northeast);
        if (read_bit(&s->coder, &s->trusted[4 * likeness + flatness][trust / 4])) {
            hold(s, colour);
            s->busy = 0;
            return colour;
        }
        refused = colour;
    }

    u64 narrow = (s->west * G + s->north) * G;
    u64 wide = (narrow + ((u64)s->northwest << 32) + s->northeast) * G;
    wide = (wide + ((u64)p[i - 2] << 32) + p[i - 2 * s->width]) * G;
    u32 distances[6] = {s->match.distance, look_up(s, 0, wide), s->other.distance, look_up(s, 1, narrow), 1, s->width};
    u64 colours[6];
    for (int k = 0; k < 6; k++) colours[k] = distances[k] ? p[i - distances[k]] : ABSENT;
    s->busy = (s->busy + s->misses[s->x] + 1) / 2;
    int confidence = (trust > 1) + (trust > 3) + (trust > 9), unrest = (s->busy > 1) + (s->busy > 5);

    for (int k = 0; k < (s->busy > 5 ? 3 : 6); k++) {
        unsigned equals = 0;
        for (int j = 0; j < 6; j++) equals |= (unsigned)(colours[j] == colours[k]) << j;
        /* The colour of each earlier candidate has been refused by now. */
        if (colours[k] == ABSENT || colours[k] == refused || low_bits(equals, (unsigned)k)) continue;
        if (!read_bit(&s->coder, &s->copy[k][equals >> 1][confidence][flatness][unrest])) continue;
        if (k == 0) hold(s, (u32)colours[k]);
        else if (k > 3) s->match = NO_MATCH;
        else s->match = colours[k] == colours[2] ? s->other : (Match){k == 1 ? 2 : 1, distances[k]};
        s->busy -= MIN(s->busy, k < 3 ? 2u : 1u);
        return (u32)colours[k];
    }
    return read_new_colour(s);
}

void tz_screen(Reader *in, Words x) {
    Call *call = in->call;
    size_t channels = tz_varint_within(in, 1, 4), count = x.n / channels, width = tz_varint_within(in, 4, count / 4);
    require(call, x.w == 1 && x.n % (channels * width) == 0 && count <= 1 << 23);
    size_t start = 2 * width + 2;
    Screen *s = tz_allocate(call, 1, sizeof *s);
    s->coder = binary_coder(take_reader(in, in->left));
    s->channels = (u32)channels;
    s->width = (u32)width;
    s->p = tz_allocate(call, start + count, sizeof *s->p);
    s->matches = tz_allocate(call, width + 1, sizeof *s->matches);
    s->misses = tz_allocate(call, width, 1);

    for (s->i = (u32)start; s->i < start + count;) {
        s->x = (s->i - (u32)start) % s->width;
        s->west = s->p[s->i - 1];
        s->north = s->p[s->i - width];
        s->northwest = s->p[s->i - width - 1];
        s->northeast = s->p[s->i - width + 1];
        Match above = s->matches[s->x + is_less(s->matches[s->x], s->matches[s->x + 1])];
        s->other = is_less(s->match, above) ? s->match : above;
        if (is_less(s->match, above)) s->match = above;
        if (read_run(s, call)) continue;
        u32 colour = read_pixel(s);
        s->p[s->i++] = colour;
        s->matches[s->x] = s->match;
        s->misses[s->x] = (u8)s->busy;
        s->is_broken = false;
    }
    require(call, s->coder.stream.position / 8 == s->coder.stream.size + 3);
    for (size_t i = 0; i < x.n; i++) x.data[i] = (u8)(s->p[start + i / channels] >> 8 * (i % channels));
}
