/* docs/format/steps.md, "Linear", which is only decoded. */
#include "entropy.h"
#include "frame.h"

enum { CONTEXTS = 40, PRECISION = 12 };

static const int OWN_TAPS[10][2] = {{0, -1}, {0, -2}, {-1, 0},  {-1, -1}, {-1, 1},
                                    {-2, 0}, {-2, 1}, {-1, -2}, {-1, 2},  {-2, -1}};
static const int EARLIER_TAPS[10][2] = {{0, 0}, {0, -1}, {-1, 0}, {-1, -1}, {-1, 1},
                                        {0, 1}, {1, 0},  {0, -2}, {-2, 0},  {1, -1}};

typedef struct {
    Words values, residuals;
    ptrdiff_t height, width;
    Table *tables;
} Planes;

static size_t place(const Planes *p, size_t plane, ptrdiff_t y, ptrdiff_t x) {
    y = CLAMP(y, 0, p->height - 1);
    if (x < 0 && y > 0) y--;
    return (size_t)(((ptrdiff_t)plane * p->height + y) * p->width + CLAMP(x, 0, p->width - 1));
}

static int64_t edge(const Planes *p, size_t plane, bool is_first, ptrdiff_t y, ptrdiff_t x) {
    size_t area = (size_t)(p->height * p->width);
    size_t around[3] = {place(p, plane, y, x - 1), place(p, plane, y - 1, x), place(p, plane, y - 1, x - 1)};
    int64_t moves[3], under = is_first ? 0 : (int64_t)get(p->values, place(p, plane - 1, y, x));
    for (int k = 0; k < 3; k++)
        moves[k] = (int64_t)get(p->values, around[k]) - (is_first ? 0 : (int64_t)get(p->values, around[k] - area));
    return signed_median(moves[0], moves[1], moves[2]) + under - (int64_t)get(p->values, around[1]);
}

static void read_tables(Reader *in, Table *tables) {
    u64 used = read_word(in, 8);
    for (int context = 0; context < CONTEXTS; context++) {
        Reader only_zero = {in->call, (const u8 *)"\x80\x20", 2};
        tz_frequencies(used >> context & 1 ? in : &only_zero, PRECISION, 76, &tables[context]);
    }
}

static u64 read_residual(Reader *in, u64 *state, const Table *tables, int64_t spread) {
    u64 level = (u64)CLAMP(spread >> 5, 0, (1 << 21) - 3) + 2;
    u64 residual = pop_symbol(state, &tables[bit_length(level * level) - 3], PRECISION);
    if (residual >= 32) {
        unsigned count = (unsigned)residual / 4 - 5;
        residual = ((4 + residual % 4) << count) + pop_bits(state, count);
    }
    if (*state < 1 << 30) *state = *state << 32 | read_word(in, 4);
    return residual;
}

static void decode_plane(Reader *in, const Planes *p, size_t plane, size_t channel) {
    size_t taps = 10 * (1 + MIN(channel, 2));
    int64_t weights[31], spreads[30], highest = (1 << 8 * p->values.w) - 1;
    for (size_t k = 0; k <= taps; k++) weights[k] = read_i16(in);
    for (size_t k = 0; k < taps; k++) spreads[k] = read_i16(in);
    read_tables(in, p->tables);
    u64 state = read_word(in, 8);
    require(in->call, state >> 63 == 0);

    for (ptrdiff_t y = 0; y < p->height; y++)
        for (ptrdiff_t x = 0; x < p->width; x++) {
            size_t here = place(p, plane, y, x);
            int64_t spread = 0, total = 0;
            if (y > 0) {
                total = weights[taps] * edge(p, plane, channel == 0, y, x);
                for (size_t k = 0; k < taps; k++) {
                    const int *tap = k < 10 ? OWN_TAPS[k] : EARLIER_TAPS[k % 10];
                    size_t i = place(p, plane - k / 10, y + tap[0], x + tap[1]);
                    spread += spreads[k] * (int64_t)get(p->residuals, i);
                    total += weights[k] * (int64_t)get(p->values, i);
                }
            } else if (x > 0) {
                spread = 1024 * (int64_t)get(p->residuals, here - 1);
                total = 1024 * (int64_t)get(p->values, here - 1);
            }
            u64 residual = read_residual(in, &state, p->tables, to_signed((u64)spread, 32));
            total = to_signed((u64)total, 32) + 512;
            u64 prediction = (u64)CLAMP(total >> 10, 0, highest);
            put(p->values, here, total & 512 ? prediction - unzigzag(residual) : prediction + unzigzag(residual));
            put(p->residuals, here, residual);
        }
    require(in->call, state == 1 << 30);
}

void tz_linear(Reader *in, Words x) {
    size_t channels = tz_varint_within(in, 1, x.n), height = tz_varint_within(in, 8, x.n / channels);
    size_t width = tz_varint_within(in, 8, x.n / channels / height);
    require(in->call, x.w <= 2 && x.n % (channels * height * width) == 0);
    Planes p = {x, new_words(in->call, x.n, 2), (ptrdiff_t)height, (ptrdiff_t)width, NULL};
    p.tables = tz_allocate(in->call, CONTEXTS, sizeof(Table));
    for (size_t plane = 0; plane < x.n / (height * width); plane++) decode_plane(in, &p, plane, plane % channels);
}
