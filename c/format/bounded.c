/* docs/format/bounded.md */
#include <math.h>

#include "entropy.h"
#include "frame.h"

enum { OLD_LATTICE, OLD_WAVELET, LATTICE, WAVELET, LOGARITHMS };

typedef struct {
    unsigned method;
    double step, lowest, highest, origin;
} Method;

/* ---- Numbers. A shape is planes, height and width. ---- */

typedef struct {
    Context zero, length[30], second[31];
} MagnitudeContexts;

typedef struct {
    BinaryCoder coder;
    Bits plain;
    MagnitudeContexts magnitudes[40][3];
    Context signs[3][3][3];
} NumberReader;

static int64_t size_of(int32_t number) { return number < 0 ? -number : number; }
static int sign_of(int32_t number) { return (number >= 0) + (number > 0); }

static int32_t read_magnitude(NumberReader *r, MagnitudeContexts *contexts) {
    if (!read_bit(&r->coder, &contexts->zero)) return 0;
    unsigned k = 0;
    while (k < 30 && read_bit(&r->coder, &contexts->length[k])) k++;
    if (k == 0) return 1;
    u64 magnitude = 2u + read_bit(&r->coder, &contexts->second[k]);
    for (unsigned left = k - 1, count; left; left -= count) {
        count = MIN(left, 16);
        magnitude = magnitude << count | take_bits(&r->plain, count);
    }
    return (int32_t)magnitude;
}

/* `a` and `b` are the number's place in its plane and in the one before. `parent` is NULL if it has none. */
static int32_t read_number(NumberReader *r, const int32_t *a, const int32_t *b, ptrdiff_t row, const int32_t *parent) {
    int64_t near = size_of(a[-1]) + size_of(a[-row]);
    int64_t own = 4 * near + 2 * (size_of(a[-row - 1]) + size_of(a[-row + 1]) + size_of(a[-2]) + size_of(a[-2 * row])) +
                  size_of(a[-row - 2]) + size_of(a[-row + 2]) + size_of(a[-2 * row - 1]) + size_of(a[-2 * row + 1]);
    int64_t other = 3 * size_of(*b) + size_of(b[-1]) + size_of(b[1]) + size_of(b[-row]) + size_of(b[row]);
    if (parent) other += MIN(near + 2, size_of(*parent));
    int64_t total = MIN(own + other, 1 << 19);
    int balance = (other > own) + (total < 24 ? other > 0 : 4 * other > own);
    int32_t magnitude = read_magnitude(r, &r->magnitudes[bit_length((u64)(total * total))][balance]);
    if (!magnitude) return 0;
    return read_bit(&r->coder, &r->signs[sign_of(a[-1])][sign_of(a[-row])][sign_of(*b)]) ? -magnitude : magnitude;
}

static double *read_numbers(Reader *in, const size_t *shape, bool has_parents) {
    double *numbers = tz_allocate(in->call, shape[0] * shape[1] * shape[2], sizeof *numbers), *next = numbers;
    Allocation *mark = in->call->latest;
    NumberReader *r = tz_allocate(in->call, 1, sizeof *r);
    u64 coded_size = tz_varint(in), plain_size = tz_varint(in);
    r->coder = binary_coder(take_reader(in, coded_size));
    r->plain = (Bits){take(in, plain_size), (size_t)plain_size, 0};

    /* Two planes take turns, each in a border of zeros. */
    size_t row = shape[2] + 4, area = (shape[1] + 3) * row;
    int32_t *planes = (int32_t *)tz_allocate(in->call, 2 * area, sizeof *planes) + 2 * row + 2;
    for (size_t z = 0; z < shape[0]; z++) {
        int32_t *plane = planes + z % 2 * area, *before = planes + (z + 1) % 2 * area;
        for (size_t y = 0; y < shape[1]; y++)
            for (size_t x = 0; x < shape[2]; x++) {
                size_t i = y * row + x;
                const int32_t *parent = has_parents && i ? plane + y / 2 * row + x / 2 : NULL;
                plane[i] = read_number(r, plane + i, before + i, (ptrdiff_t)row, parent);
                *next++ = plane[i];
            }
    }
    tz_release(in->call, mark);
    return numbers;
}

/* ---- The wavelet ---- */

static size_t low_part(size_t length, size_t levels) { return (size_t)ceil_div(length, (u64)1 << levels); }
static size_t most_levels(size_t length) { return length < 6 ? 0 : 1 + most_levels(low_part(length, 1)); }

static void undo_pass(double *line, size_t stride, size_t length, double *scratch) {
    static const double GAIN = 1.149604398860241;
    static const double LIFTS[] = {0.443506852043971, 0.882911075530934, -0.052980118572961, -1.586134342059924};
    size_t lows = low_part(length, 1), highs = length - lows;
    double *low = scratch, *high = scratch + lows;
    for (size_t i = 0; i < lows; i++) low[i] = line[i * stride] / GAIN;
    for (size_t i = 0; i < highs; i++) high[i] = line[(lows + i) * stride] * GAIN;
    for (int k = 0; k < 4; k += 2) {
        for (size_t i = 0; i < lows; i++) low[i] -= (high[i ? i - 1 : 0] + high[MIN(i, highs - 1)]) * LIFTS[k];
        for (size_t i = 0; i < highs; i++) high[i] -= (low[i] + low[MIN(i + 1, lows - 1)]) * LIFTS[k + 1];
    }
    for (size_t i = 0; i < length; i++) line[i * stride] = i % 2 ? high[i / 2] : low[i / 2];
}

static void undo_wavelet(Call *call, double *values, const size_t *shape, const size_t *levels) {
    size_t width = shape[2], area = shape[1] * width;
    double *scratch = tz_allocate(call, MAX(shape[0], MAX(shape[1], width)), sizeof *scratch);
    for (double *plane = values; plane < values + shape[0] * area; plane += area)
        for (size_t k = MAX(levels[1], levels[2]); k--;) {
            size_t rows = low_part(shape[1], MIN(k, levels[1])), columns = low_part(width, MIN(k, levels[2]));
            for (size_t y = 0; k < levels[2] && y < rows; y++) undo_pass(plane + y * width, 1, columns, scratch);
            for (size_t x = 0; k < levels[1] && x < columns; x++) undo_pass(plane + x, width, rows, scratch);
        }
    for (size_t k = levels[0]; k--;)
        for (size_t i = 0; i < area; i++) undo_pass(values + i, area, low_part(shape[0], k), scratch);
}

/* ---- From an index to a value ---- */

static double wavelet_value(const Method *m, double k, double p) {
    double start = fabs(p) < m->origin             ? 0
                   : !(p >= m->lowest + m->origin) ? m->lowest
                   : p > m->highest - m->origin    ? m->highest
                                                   : p;
    double v = start + k * m->step;
    if (v < 0 && 0 < start) return MIN(v + m->step, 0);
    if (start < 0 && 0 < v) return MAX(v - m->step, 0);
    return v;
}

static double logarithmic_value(const Method *m, double k) {
    if (k == 0) return 0;
    double t = CLAMP((fabs(k) + m->origin) * m->step, -1100, 1100), r = (t - floor(t)) + 1;
    return copysign(ldexp((r * r + 2) / 3, (int)floor(t)), k);
}

static u32 shift_to_even(u32 x, unsigned shift) { return (x + (1u << (shift - 1)) - 1 + (x >> shift & 1)) >> shift; }

static u32 to_float16(u32 bits) {
    u32 sign = bits >> 16 & 0x8000, magnitude = bits & 0x7FFFFFFF, exponent = magnitude >> 23;
    if (magnitude > 0x7F800000) return sign | 0x7E00;
    if (exponent >= 113) return sign | MIN(shift_to_even(magnitude - (112u << 23), 13), 0x7C00);
    return exponent < 102 ? sign : sign | shift_to_even((magnitude & 0x7FFFFF) | 0x800000, 126 - exponent);
}

static void put_value(const Box *box, const Method *m, size_t i, double value) {
    u64 bits = float_bits(value < m->lowest ? m->lowest : value > m->highest ? m->highest : value, box->words.w);
    if (box->dtype.float_type == FLOAT16) bits = to_float16((u32)bits);
    if (box->dtype.float_type == BFLOAT16) bits = shift_to_even((u32)bits, 16);
    put(box->words, i, bits);
}

static void decode_lattice(Reader *in, const Box *box, const Method *m) {
    Words indices = new_words(in->call, box->words.n, MAX(box->words.w, 4));
    tz_tree(in, indices);
    for (size_t i = 0; i < indices.n; i++) {
        double k = (double)to_signed(get(indices, i), 8 * indices.w);
        put_value(box, m, i, m->method == LOGARITHMS ? logarithmic_value(m, k) : k * m->step);
    }
}

static void decode_wavelet(Reader *in, const Box *box, const Method *m) {
    size_t shape[3] = {1, 1, 1}, levels[3];
    for (size_t axis = 0; axis < box->ndim; axis++)
        if (box->shape[axis] != 1) shape[0] *= shape[1], shape[1] = shape[2], shape[2] = box->shape[axis];
    double scale = m->step / 16 * (double)tz_varint_within(in, 0, 255);
    for (int axis = 0; axis < 3; axis++) levels[axis] = tz_varint_within(in, 0, most_levels(shape[axis]));
    TRACE(levels[0], "bounded across planes");
    double *predictions = read_numbers(in, shape, true), *indices = read_numbers(in, shape, false);
    undo_wavelet(in->call, predictions, shape, levels);
    for (size_t i = 0; i < box->words.n; i++) {
        double p = predictions[i] * scale;
        put_value(box, m, i, m->method == WAVELET ? wavelet_value(m, indices[i], p) : indices[i] * m->step + p);
    }
}

void tz_bounded(Reader *in, const Box *box) {
    Words x = box->words;
    require(in->call, box->dtype.float_type != NOT_A_FLOAT && x.n * x.w <= 16 * MIB);
    double bound = tz_finite_double(in);
    Method m = {.step = tz_finite_double(in), .lowest = -HUGE_VAL, .highest = HUGE_VAL};
    m.method = read_u8(in);
    if (m.method > LOGARITHMS) tz_fail(in->call, TZ_UNKNOWN);
    if (m.method >= LATTICE) {
        m.lowest = tz_finite_double(in);
        m.highest = tz_finite_double(in);
        m.origin = tz_finite_double(in);
    }
    require(in->call, bound > 0 && m.step > 0 && m.lowest <= m.highest);

    Reader flag_tree = tz_sized(in);
    Words flags = new_words(in->call, flag_tree.left ? x.n : 0, 1), exceptions = {NULL, 0, x.w};
    if (flags.n) {
        tz_tree(&flag_tree, flags);
        size_t count = 0;
        for (size_t i = 0; i < flags.n; i++) count += flags.data[i] != 0;
        require(in->call, count > 0);
        Reader exception_tree = tz_sized(in);
        exceptions = new_words(in->call, count, x.w);
        tz_tree(&exception_tree, exceptions);
    }
    if (m.method == WAVELET || m.method == OLD_WAVELET) decode_wavelet(in, box, &m);
    else decode_lattice(in, box, &m);
    for (size_t i = 0, next = 0; i < flags.n; i++)
        if (flags.data[i]) put(x, i, get(exceptions, next++));
    TRACE(true, "bounded method %u", m.method);
    TRACE(flags.n, "bounded exceptions");
}
