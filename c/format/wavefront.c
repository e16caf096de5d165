/* docs/format/steps.md, "Wavefront". The numbers in the comments are those of "A tick". */
#include "entropy.h"
#include "frame.h"

enum { LANES = 32, PRECISION = 11, MAX_FEATURES = 18, MAX_TAPS = 16 };
/* A sheet has lanes -2 to 32, and a margin of ticks at each end. */
enum { STRIDE = LANES + 3, MARGIN = 8, ORIGIN = MARGIN * STRIDE + 2 };
#define AT(down, right) ((2 * (down) + (right)) * STRIDE + (down))
#define EACH_LANE for (int l = 0; l < LANES; l++)

static const int OWN_PLACES[] = {AT(0, -1), AT(-1, 0), AT(-1, -1), AT(-1, 1),  AT(0, -2),
                                 AT(-2, 0), AT(-2, 1), AT(-1, -2), AT(-2, -1), AT(-2, 2)};
static const int EARLIER_PLACES[] = {AT(0, 0), AT(0, -1), AT(-1, 0), AT(-1, -1), AT(0, 1), AT(1, 0)};
static const int EARLIER_TAPS[] = {AT(0, 0), AT(0, 1), AT(1, 0), AT(0, -1)};
/* How many there are in a plane itself, in the one before, and in the one before that. */
static const int FEATURES[] = {8, 6, 4}, TAPS[] = {10, 4, 2};

typedef int16_t i16;
typedef struct {
    i16 *values, *errors;
} Sheets;

typedef struct {
    int32_t height, width, period;
    int bits, scale, rate, contexts;
    Table *tables;
    Reader words;
    u64 states[LANES];
    Sheets sheets[3]; /* The plane's own, and then those before it. */
    i16 *samples;     /* X for each tick and lane. */
    int depth;        /* How many of the sheets this plane uses. */
    bool is_relative;
    int feature_count, tap_count;
    const i16 *taps[MAX_TAPS]; /* Where each error tap lies for lane 0 at tick 0. */
    i16 weights[MAX_FEATURES][LANES], spreads[MAX_TAPS];
    int32_t rows[LANES], columns[LANES]; /* Where each lane is. */
} Wavefront;

static i16 magnitude(i16 x) { return MAX(x, (i16)-x); }

static inline u64 refilled(u64 state, Reader *words) {
    if (words->left < 2) return state < 1 << 15 ? read_word(words, 2) : state;
    /* This is as likely as not, so it is written without a branch. */
    size_t size = state < 1 << 15 ? 2 : 0;
    u64 word = load16(words->at) & (0 - (u64)(size / 2));
    words->at += size;
    words->left -= size;
    return state << 8 * size | word;
}

/* 1 to 3 */
static void read_residuals(Wavefront *f, ptrdiff_t tick, const i16 *is_busy, u32 *residuals) {
    Reader words = f->words;
    u32 sums[LANES] = {0};
    for (int k = 0; k < f->tap_count; k++) {
        const i16 *errors = f->taps[k] + tick * STRIDE;
        EACH_LANE sums[l] += (u32)(f->spreads[k] * magnitude(errors[l]));
    }
    EACH_LANE {
        int level = CLAMP((int32_t)sums[l] >> (f->scale + 4), 0, 1 << 21) + 4, k = (int)bit_length((u64)level) - 1;
        int context = is_busy[l] ? MIN(2 * k + (level >> (k - 1)) - 5, f->contexts - 1) : 0;
        residuals[l] = pop_symbol(&f->states[l], &f->tables[context], PRECISION);
        f->states[l] = refilled(f->states[l], &words);
    }
    EACH_LANE {
        u32 token = residuals[l], count = MAX(token / 4, 1) - 1;
        require(f->words.call, token < 60);
        residuals[l] = ((token - 4 * count) << count) + pop_bits(&f->states[l], count);
        f->states[l] = refilled(f->states[l], &words);
    }
    f->words = words;
}

static void find_features(const Wavefront *f, ptrdiff_t here, i16 *restrict medians, i16 (*restrict features)[LANES]) {
    const i16 *own = f->sheets[0].values + here;
    EACH_LANE {
        i16 west = own[l + AT(0, -1)], north = own[l + AT(-1, 0)];
        i16 a = (i16)(west - north), b = (i16)(west - own[l + AT(-1, -1)]);
        medians[l] = (i16)(north + CLAMP(b, MIN(a, 0), MAX(a, 0)));
    }
    for (int k = 0; k < FEATURES[0]; k++, features++)
        EACH_LANE (*features)[l] = (i16)(own[l + OWN_PLACES[k]] - medians[l]);
    for (int back = 1; back < f->depth; back++) {
        const i16 *values = f->sheets[back].values + here;
        memcpy(*features++, f->sheets[back].errors + here, sizeof *features);
        for (int k = 1; k < FEATURES[back]; k++, features++)
            EACH_LANE (*features)[l] = (i16)(values[l + EARLIER_PLACES[k]] - values[l]);
    }
}

/* 6 and 7 */
static void write_line(const Wavefront *f, i16 *line, ptrdiff_t tick, const i16 *is_busy, const i16 *numbers) {
    memcpy(line, numbers, LANES * sizeof *line);
    EACH_LANE {
        if (is_busy[l]) continue;
        bool is_past_row = f->rows[l] - l < f->height && f->columns[l] >= f->width;
        line[l] = line[l + (is_past_row ? AT(0, -1) : AT(-1, 1))];
    }
    line[32] = line[31];
    if (tick < f->width + 2) {
        line[-2] = line[-1] = line[0];
    } else {
        i16 *above = line + (64 - f->period) * STRIDE;
        line[-2] = above[30];
        line[-1] = above[31];
        above[32] = line[0];
    }
}

/* 8 and 9 */
static void learn(Wavefront *f, ptrdiff_t tick, const i16 *is_busy, i16 (*features)[LANES], const i16 *errors) {
    int32_t sums[2][LANES] = {{0}};
    i16 gains[LANES];
    for (int k = 0; k < f->feature_count; k++) EACH_LANE sums[k % 2][l] += (u16)magnitude(features[k][l]);
    EACH_LANE {
        int32_t norm = MIN(sums[0][l], 65535) + MIN(sums[1][l], 65535) + 2 * (u16)magnitude(errors[l]) + 640;
        int32_t inverse = (int32_t)(8388608.0f / (float)norm); /* Exactly 2^23 / norm, but quicker. */
        int32_t gain = ((((errors[l] * inverse) >> 9) * inverse >> 7) * f->rate + 32) >> 6;
        gains[l] = (i16)(CLAMP(gain, INT16_MIN, INT16_MAX) * is_busy[l]);
    }
    i16 neighbours[MAX_FEATURES][LANES], rounding = (i16)(tick % 2);
    for (int k = 0; k < f->feature_count; k++) {
        neighbours[k][0] = f->weights[k][LANES - 1];
        memcpy(&neighbours[k][1], f->weights[k], (LANES - 1) * sizeof(i16));
    }
    for (int k = 0; k < f->feature_count; k++)
        EACH_LANE {
            i16 change = (i16)(features[k][l] * gains[l] >> 16);
            f->weights[k][l] = (i16)(f->weights[k][l] + neighbours[k][l] + change - (change >> 15) + rounding) >> 1;
        }
}

static void run_tick(Wavefront *f, ptrdiff_t tick, Words plane) {
    ptrdiff_t here = ORIGIN + tick * STRIDE;
    i16 is_busy[LANES];
    u32 residuals[LANES], sums[LANES] = {0};
    i16 medians[LANES], features[MAX_FEATURES][LANES], values[LANES], errors[LANES];
    i16 *samples = f->samples + tick * LANES;
    EACH_LANE is_busy[l] = (f->columns[l] >= 0) & (f->columns[l] < f->width) & (f->rows[l] < f->height);
    read_residuals(f, tick, is_busy, residuals);
    find_features(f, here, medians, features);

    /* 4 and 5 */
    int s = f->scale, b = f->bits, limit = 1 << (b + s + 3);
    int lowest = b < 16 ? -limit : INT32_MIN, highest = b < 16 ? limit - (16 << s) : INT32_MAX;
    if (!f->is_relative) memset(samples, 0, LANES * sizeof *samples);
    for (int k = 0; k < f->feature_count; k++) EACH_LANE sums[l] += (u32)(f->weights[k][l] * features[k][l]);
    EACH_LANE {
        int32_t under = samples[l], expected = 16 * (i16)(medians[l] + under) + ((int32_t)sums[l] >> 8);
        expected = CLAMP(expected, lowest, highest);
        int32_t halves = (expected >> (s + 3)) + 1, move = (int32_t)(residuals[l] >> 1) ^ -(int32_t)(residuals[l] & 1);
        int32_t sample = (int32_t)((u32)((halves >> 1) + (halves & 1 ? -move : move)) << (32 - b)) >> (32 - b);
        samples[l] = (i16)((u32)sample << s);
        values[l] = (i16)(samples[l] - under);
        errors[l] = (i16)(samples[l] - ((expected + 8) >> 4));
    }
    write_line(f, f->sheets[0].values + here, tick, is_busy, values);
    write_line(f, f->sheets[0].errors + here, tick, is_busy, errors);
    learn(f, tick, is_busy, features, errors);

    EACH_LANE {
        int word = (samples[l] >> s) + (1 << (b - 1));
        if (is_busy[l]) put(plane, (size_t)(f->rows[l] * f->width + f->columns[l]), (u64)word);
        if (++f->columns[l] == f->period - 2) f->columns[l] = -2, f->rows[l] += LANES;
    }
}

static void read_plane_parameters(Wavefront *f, Reader *in, size_t channel) {
    unsigned relative = read_u8(in);
    require(in->call, relative <= (channel > 0 ? 1u : 0u));
    f->is_relative = relative;
    f->depth = 1 + (int)MIN(channel, 2);
    f->feature_count = f->tap_count = 0;
    for (int back = 0; back < f->depth; back++) {
        f->feature_count += FEATURES[back];
        for (int k = 0; k < TAPS[back]; k++)
            f->taps[f->tap_count++] = f->sheets[back].errors + ORIGIN + (back ? EARLIER_TAPS : OWN_PLACES)[k];
    }
    for (int k = 0; k < f->feature_count; k++) {
        i16 weight = read_i16(in);
        EACH_LANE f->weights[k][l] = weight;
    }
    for (int k = 0; k < f->tap_count; k++) f->spreads[k] = read_i16(in);
}

void tz_wavefront(Reader *in, Words x) {
    Call *call = in->call;
    Wavefront *f = tz_allocate(call, 1, sizeof *f);
    size_t channels = tz_varint_within(in, 1, x.n), height = tz_varint_within(in, 8, x.n / channels);
    size_t width = tz_varint_within(in, 8, x.n / channels / height), area = height * width, planes = x.n / area;
    require(call, x.w <= 2 && area <= INT32_MAX / 2 && x.n % (channels * area) == 0);
    f->height = (int32_t)height;
    f->width = (int32_t)width;
    f->period = MAX(f->width + 3, 64);
    f->bits = (int)tz_varint_within(in, 1, 8 * x.w);
    f->scale = MAX(14 - f->bits, 0);
    f->rate = (int)tz_varint_within(in, 0, 255);
    f->contexts = (int)tz_varint_within(in, 1, 40);

    size_t ticks = (size_t)ceil_div(height, LANES) * (size_t)f->period + 2 * ((height - 1) % LANES);
    size_t cells = (ticks + 2 * MARGIN) * STRIDE, kept = MIN(channels, 3);
    f->samples = tz_allocate(call, ticks, LANES * sizeof(i16));
    for (size_t k = 0; k < kept; k++) {
        f->sheets[k].values = tz_allocate(call, cells, 2 * sizeof(i16));
        f->sheets[k].errors = f->sheets[k].values + cells;
    }

    /* The planes' parameters are passed over here, and read again as each plane starts. */
    Reader parameters = *in;
    for (size_t plane = 0; plane < planes; plane++) read_plane_parameters(f, in, plane % channels);
    f->tables = tz_allocate(call, (u64)f->contexts, sizeof(Table));
    for (int k = 0; k < f->contexts; k++) tz_frequencies(in, PRECISION, 256, &f->tables[k]);
    f->words = take_reader(in, 2 * tz_varint_within(in, 0, in->left / 2));
    EACH_LANE f->states[l] = read_word(in, 4);

    for (size_t plane = 0; plane < planes; plane++) {
        Sheets oldest = f->sheets[kept - 1];
        memmove(f->sheets + 1, f->sheets, (kept - 1) * sizeof oldest);
        f->sheets[0] = oldest;
        memset(oldest.values, 0, 2 * cells * sizeof(i16));
        read_plane_parameters(f, &parameters, plane % channels);
        EACH_LANE f->rows[l] = l, f->columns[l] = -2 * l - 2;
        for (size_t tick = 0; tick < ticks; tick++)
            run_tick(f, (ptrdiff_t)tick, (Words){x.data + plane * area * x.w, area, x.w});
    }
    require_end(&f->words);
}
