/* docs/format/steps.md: the tree, and the steps that have children. */
#include "frame.h"

enum { MAX_NODES = 512, MAX_DEPTH = 32, FIELDS = 32 };

typedef struct {
    Reader *in;
    unsigned nodes, depth;
} Tree;

/* A step reads its parameters from `in`. Most have their child fill x, and then work in place. */
typedef void Step(Tree *tree, Reader *in, Words x);

static void child_into(Tree *tree, Words x);

static Words child(Tree *tree, size_t n, unsigned w) {
    Words c = new_words(tree->in->call, n, w);
    child_into(tree, c);
    return c;
}

static u64 half_range(Words x) { return (u64)1 << (8 * x.w - 1); }

static size_t read_divisor(Reader *in, size_t lowest, size_t n) {
    size_t divisor = tz_varint_within(in, lowest, n);
    require(in->call, n % divisor == 0);
    return divisor;
}

/* ---- Steps on values ---- */

static void range(Tree *tree, Reader *in, Words x) {
    unsigned width = (unsigned)tz_varint_within(in, 1, x.w);
    u64 lowest = tz_varint(in), scale = tz_varint(in);
    require(in->call, is_width(width));
    Words c = child(tree, x.n, width);
    for (size_t i = 0; i < x.n; i++) put(x, i, lowest + scale * get(c, i));
}

static void dictionary(Tree *tree, Reader *in, Words x) {
    size_t group = read_divisor(in, 1, x.n), count = tz_varint_within(in, 1, MIN(65536, x.n / group));
    require(in->call, group * x.w <= 8);
    Words table = child(tree, count * group, x.w), indices = child(tree, x.n / group, count <= 256 ? 1 : 2);
    for (size_t i = 0; i < indices.n; i++) {
        size_t index = (size_t)get(indices, i);
        require(in->call, index < count);
        for (size_t k = 0; k < group; k++) put(x, i * group + k, get(table, index * group + k));
    }
}

static void sparse(Tree *tree, Reader *in, Words x) {
    u64 common = tz_varint(in);
    Words bitmap = child(tree, (size_t)ceil_div(x.n, 8), 1);
    size_t count = 0;
    for (size_t i = 0; i < x.n; i++) count += bitmap_has(bitmap.data, i);
    require(in->call, count > 0 && (x.n % 8 == 0 || bitmap.data[x.n / 8] >> x.n % 8 == 0));
    Words others = child(tree, count, x.w);
    for (size_t i = 0, next = 0; i < x.n; i++) put(x, i, bitmap_has(bitmap.data, i) ? get(others, next++) : common);
}

static void bits(Tree *tree, Reader *in, Words x) {
    (void)in;
    Words bitmap = child(tree, (size_t)ceil_div(x.n, 8), 1);
    for (size_t i = 0; i < x.n; i++) put(x, i, bitmap_has(bitmap.data, i));
}

static void order(Tree *tree, Reader *in, Words x) {
    (void)in;
    child_into(tree, x);
    u64 h = half_range(x);
    for (size_t i = 0; i < x.n; i++) put(x, i, get(x, i) > h ? 3 * h - get(x, i) : get(x, i));
}

static void zigzag(Tree *tree, Reader *in, Words x) {
    u64 centre = tz_varint(in);
    child_into(tree, x);
    for (size_t i = 0; i < x.n; i++) put(x, i, centre + unzigzag(get(x, i)));
}

static void exceptions(Tree *tree, Reader *in, Words x) {
    size_t count = tz_varint_within(in, 1, x.n / 16);
    require(in->call, x.w >= 2);
    child_into(tree, x);
    Words gaps = child(tree, count, 4), lengths = child(tree, count, 4), values = child(tree, count, x.w);
    u64 end = 0;
    for (size_t run = 0; run < count; run++) {
        u64 start = end + get(gaps, run);
        end = start + get(lengths, run);
        require(in->call, end <= x.n);
        for (size_t i = (size_t)start; i < end; i++) put(x, i, get(values, run));
    }
}

static void fields(Tree *tree, Reader *in, Words x) {
    size_t number = tz_varint_within(in, 1, 256), size = x.n * x.w, kinds[256], counts[256];
    u64 row_size = 0;
    for (size_t k = 0; k < number; k++) {
        kinds[k] = tz_varint_within(in, 1, 31);
        counts[k] = tz_varint_within(in, 1, size);
        require(in->call, is_width(kinds[k] % 16));
        row_size += kinds[k] % 16 * counts[k];
    }
    require(in->call, size % row_size == 0);
    size_t rows = size / (size_t)row_size;
    for (size_t k = 0, offset = 0; k < number; k++) {
        Allocation *mark = in->call->latest;
        if (tree->depth == 1) tree->nodes = 0;
        Words c = child(tree, rows * counts[k], kinds[k] % 16);
        for (size_t i = 0; kinds[k] > 16 && i < c.n; i++) reverse_bytes(c.data + i * c.w, c.w);
        size_t field_size = counts[k] * c.w;
        for (size_t row = 0; row < rows; row++)
            memcpy(x.data + row * row_size + offset, c.data + row * field_size, field_size);
        offset += field_size;
        tz_release(in->call, mark);
    }
}

static double as_double(Words x, size_t i) { return (double)to_signed(get(x, i), 8 * x.w); }

static void decimal(Tree *tree, Reader *in, Words x) {
    static const double powers[] = {1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9};
    double divisor = powers[tz_varint_within(in, 0, 9)];
    require(in->call, x.w >= 4);
    child_into(tree, x);
    Words errors = child(tree, x.n, x.w);
    for (size_t i = 0; i < x.n; i++) put(x, i, float_bits(as_double(x, i) / divisor, x.w) + get(errors, i));
}

static void scaled(Tree *tree, Reader *in, Words x) {
    size_t span = tz_varint_within(in, 1, x.n);
    require(in->call, x.w >= 4);
    child_into(tree, x);
    Words errors = child(tree, x.n, x.w);
    for (size_t start = 0; start < x.n; start += span) {
        double offset = tz_finite_double(in), scale = tz_finite_double(in);
        for (size_t i = start; i < MIN(start + span, x.n); i++) {
            double product = as_double(x, i) * scale;
            put(x, i, float_bits(product + offset, x.w) + get(errors, i));
        }
    }
}

static void fixed(Tree *tree, Reader *in, Words x) {
    require(in->call, x.w >= 4);
    unsigned mantissa = x.w == 4 ? 23 : 52, top = 8 * x.w - 1;
    u64 unit = tz_varint_within(in, 1, x.w == 4 ? 255 : 2047);
    child_into(tree, x);
    Bits stream = {in->at, in->left, 0};
    for (size_t i = 0; i < x.n; i++) {
        int64_t c = to_signed(get(x, i), 8 * x.w);
        u64 m = (u64)(c < 0 ? -1 - c : c), word;
        unsigned length = bit_length(m);
        require(in->call, length <= mantissa + 1);
        if (m) {
            unsigned count = mantissa + 1 - length;
            word = (m << count) + ((unit + length - 2) << mantissa) + take_bits(&stream, count);
        } else {
            word = take_bits(&stream, 16);
            word |= take_bits(&stream, top - 16) << 16;
        }
        put(x, i, word | (u64)(c < 0) << top);
    }
    take(in, ceil_div(stream.position, 8) + 16);
}

/* ---- Steps that predict ---- */

static void difference(Tree *tree, Reader *in, Words x) {
    size_t stride = tz_varint_within(in, 1, x.n);
    child_into(tree, x);
    for (size_t i = stride; i < x.n; i++) put(x, i, get(x, i) + get(x, i - stride));
}

static void slices(Tree *tree, Reader *in, Words x) {
    size_t size = tz_varint_within(in, 1, x.n - 1);
    child_into(tree, (Words){x.data, size, x.w});
    child_into(tree, (Words){x.data + size * x.w, x.n - size, x.w});
    for (size_t i = size; i < x.n; i++) put(x, i, get(x, i) + get(x, i - size) + half_range(x));
}

static void channels(Tree *tree, Reader *in, Words x) {
    size_t count = read_divisor(in, 1, x.n), length = x.n / count;
    Words c = child(tree, x.n, x.w);
    for (size_t k = 0; k < count; k++)
        for (size_t i = 0; i < length; i++) put(x, i * count + k, get(c, k * length + i));
}

static void colour(Tree *tree, Reader *in, Words x) {
    size_t count = read_divisor(in, 3, x.n), area = read_divisor(in, 1, x.n / count);
    require(in->call, x.w <= 4);
    child_into(tree, x);
    for (size_t image = 0; image < x.n; image += count * area)
        for (size_t i = image; i < image + area; i++) {
            u64 c1 = get(x, i + area);
            put(x, i, get(x, i) + c1 + half_range(x));
            put(x, i + 2 * area, get(x, i + 2 * area) + (get(x, i) + c1) / 2 + half_range(x));
        }
}

static void median_step(Tree *tree, Reader *in, Words x) {
    size_t height = read_divisor(in, 4, x.n), width = read_divisor(in, 1, x.n / height);
    child_into(tree, x);
    u64 mask = 2 * half_range(x) - 1;
    for (size_t row = 0; row < x.n / width; row++) {
        bool is_top = row % height == 0;
        u64 west = 0, northwest = 0;
        for (size_t i = row * width; i < (row + 1) * width; i++) {
            u64 north = is_top ? 0 : get(x, i - width);
            west = (median(west, north, northwest) + unzigzag(get(x, i))) & mask;
            northwest = north;
            put(x, i, west);
        }
    }
}

typedef struct {
    size_t offset;
    u64 weight;
} Tap;

static void taps(Tree *tree, Reader *in, Words x) {
    u64 span = tz_varint(in);
    size_t near = tz_varint_within(in, 2, 8), count = near + tz_varint_within(in, 0, 32), offsets[40];
    require(in->call, span >= 256 && (near == 2 || near == 8));
    for (size_t k = 0; k < count; k++) offsets[k] = k < near ? k + 1 : tz_varint_within(in, 16, x.n - 1);
    child_into(tree, x);

    for (size_t start = 0, end; start < x.n; start = end) {
        end = start + (size_t)MIN(span, x.n - start);
        unsigned shift = read_word(in, 2) % 16;
        Tap used[40];
        size_t used_count = 0, reach = near, first = near == 8 ? start : 0;
        for (size_t k = 0; k < count; k++) {
            u64 weight = (u64)read_i16(in) << shift;
            if (!weight) continue;
            used[used_count++] = (Tap){offsets[k], weight};
            reach = MAX(reach, offsets[k]);
        }
        for (size_t i = start; i < end; i++) {
            u64 before = i > first ? get(x, i - 1) : 0, total = 0;
            if (i >= reach) {
                total = (1 << 13) - (before << 14);
                size_t k = 0;
                /* Near the span's start, the near taps that reach before it count as 0. */
                for (; i - first < near && k < used_count && used[k].offset <= near; k++)
                    if (used[k].offset <= i - first) total += used[k].weight * get(x, i - used[k].offset);
                for (; k < used_count; k++) total += used[k].weight * get(x, i - used[k].offset);
            }
            put(x, i, before + (u64)((int64_t)total >> 14) + unzigzag(get(x, i)));
        }
    }
}

/* ---- Steps that code symbols ---- */

static void bins(Tree *tree, Reader *in, Words x) {
    require(in->call, x.w >= 2);
    u64 starts[256] = {0}, end = 0;
    u8 widths[256] = {0};
    for (unsigned bin = 0, last = read_u8(in); bin <= last; bin++) {
        unsigned byte = read_u8(in), width = byte & 127;
        require(in->call, width <= 7 * x.w);
        starts[bin] = (ceil_div(end, (u64)1 << width) + (byte & 128 ? tz_varint(in) : 0)) << width;
        widths[bin] = (u8)width;
        end = starts[bin] + ((u64)1 << width);
    }
    const u8 *tokens = child(tree, x.n, 1).data;
    Bits offsets = {in->at, in->left, 0};
    for (size_t i = 0; i < x.n; i++) put(x, i, starts[tokens[i]] + take_bits(&offsets, widths[tokens[i]]));
    take(in, ceil_div(offsets.position, 8) + 8);
}

/* ---- The tree ---- */

static const struct {
    void (*leaf)(Reader *in, Words x);
    Step *parent;
} STEPS[256] = {
    [1] = {.leaf = tz_stored},      [3] = {.leaf = tz_zstd},       [4] = {.leaf = tz_planes},
    [11] = {.leaf = tz_exponents},  [16] = {.leaf = tz_blocks},    [17] = {.leaf = tz_linear},
    [18] = {.parent = range},       [19] = {.parent = dictionary}, [20] = {.parent = sparse},
    [21] = {.parent = bits},        [22] = {.parent = order},      [23] = {.parent = zigzag},
    [24] = {.parent = difference},  [25] = {.parent = bins},       [26] = {.parent = channels},
    [27] = {.parent = colour},      [28] = {.parent = median_step}, [29] = {.parent = decimal},
    [30] = {.leaf = tz_wavefront},  [31] = {.leaf = tz_screen},    [FIELDS] = {.parent = fields},
    [33] = {.parent = taps},        [34] = {.parent = slices},     [35] = {.parent = scaled},
    [36] = {.parent = exceptions},  [37] = {.parent = fixed},
};

static void child_into(Tree *tree, Words x) {
    Call *call = tree->in->call;
    Allocation *mark = call->latest;
    unsigned number = read_u8(tree->in);
    Reader parameters = tz_sized(tree->in);
    TRACE(true, "step %u", number);
    require(call, ++tree->nodes <= MAX_NODES && ++tree->depth <= MAX_DEPTH);
    if (STEPS[number].leaf) {
        STEPS[number].leaf(&parameters, x);
    } else if (STEPS[number].parent) {
        require(call, tree->depth > 1 || x.n * x.w <= 16 * MIB);
        STEPS[number].parent(tree, &parameters, x);
    } else {
        tz_fail(call, TZ_UNKNOWN);
    }
    require_end(&parameters);
    tree->depth--;
    tz_release(call, mark);
}

void tz_tree(Reader *in, Words x) {
    child_into(&(Tree){in, 0, 0}, x);
    require_end(in);
}
