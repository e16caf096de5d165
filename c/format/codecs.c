/* docs/format/frame.md, "Codecs": stored, zlib, zstd, planes and exponents. */
#include <zlib.h>
#include <zstd.h>

#include "entropy.h"
#include "frame.h"

void tz_stored(Reader *in, Words x) { memcpy(x.data, take(in, x.n * x.w), x.n * x.w); }

void tz_zlib(Reader *in, Words x) {
    uLongf size = x.n * x.w;
    uLong used = in->left;
    int result = uncompress2(x.data, &size, in->at, &used);
    if (result == Z_MEM_ERROR) tz_fail(in->call, TZ_NO_MEMORY);
    require(in->call, result == Z_OK && size == x.n * x.w);
    take(in, used);
}

void tz_zstd(Reader *in, Words x) {
    Reader data = take_reader(in, in->left);
    size_t size = x.n * x.w, used = ZSTD_findFrameCompressedSize(data.at, data.left);
    require(in->call, !ZSTD_isError(used) && load32(data.at) == ZSTD_MAGICNUMBER);
    require(in->call, ZSTD_getFrameContentSize(data.at, used) == size);
    require(in->call, ZSTD_decompress(x.data, size, data.at, used) == size);
}

void tz_planes(Reader *in, Words x) {
    unsigned width = read_u8(in), bias = read_u8(in), rotation = read_u8(in);
    require(in->call, is_width(width) && x.n * x.w % width == 0 && rotation <= 7);
    require(in->call, width > 1 || (bias == 0 && rotation == 0));
    Words words = {x.data, x.n * x.w / width, width};
    const u8 *modes = take(in, width);
    u8 *plane = tz_allocate(in->call, words.n, 1);
    for (unsigned k = 0; k < width; k++) {
        tz_run(in, modes[k], plane, words.n);
        for (size_t i = 0; i < words.n; i++) words.data[i * width + k] = plane[i];
    }
    for (size_t i = 0; (bias || rotation) && i < words.n; i++) {
        u64 word = get(words, i);
        if (rotation) word = word >> rotation | word << (8 * width - rotation);
        put(words, i, word - ((u64)bias << (8 * width - 8)));
    }
}

/* ---- Exponents ---- */

enum { BLOCK = 8192 };

typedef struct {
    unsigned class_bits, short_classes, low_bits;
    const u8 *exponents;
} Code;

static void exponents_block(Reader *in, Code code, size_t unary_size, size_t patches, Words x) {
    size_t m = x.n;
    const u8 *highs = take(in, m), *classes = take(in, m / 4), *third_bits = take(in, code.class_bits == 3 ? m / 8 : 0);
    const u8 *lows = take(in, code.low_bits * m / 8), *unary = take(in, unary_size);
    size_t position = 0;
    unsigned shift = 8 * x.w - 16;
    for (size_t i = 0; i < m; i++) {
        unsigned rank = classes[i / 128 * 32 + i % 32] >> 2 * (i / 32 % 4) & 3;
        if (code.class_bits == 3) rank += 4 * (third_bits[i / 256 * 32 + i % 32] >> i / 32 % 8 & 1);
        if (rank >= code.short_classes) {
            size_t start = position;
            do require(in->call, position < 8 * unary_size);
            while (!bitmap_has(unary, position++));
            unsigned u = (position - 1 - start) % 128;
            rank = MIN(rank + u * ((1u << code.class_bits) - code.short_classes), 15);
        }
        u32 low = code.low_bits == 16 ? load16(lows + 2 * i) : 0;
        for (unsigned k = 0; k < code.low_bits % 16; k++) low |= (u32)bitmap_has(lows + k * m / 8, i) << (15 - k);
        put(x, i, ((highs[i] & 128u) << 8 | (u32)code.exponents[rank] << 7 | (highs[i] & 127u)) << shift | low);
    }
    while (position < 8 * unary_size) require(in->call, !bitmap_has(unary, position++));
    TRACE(patches, "exponents patches");
    while (patches--) {
        size_t i = (size_t)read_word(in, 2);
        require(in->call, i < m);
        put(x, i, (get(x, i) & ~((u64)255 << (shift + 7))) | (u64)read_u8(in) << (shift + 7));
    }
}

void tz_exponents(Reader *in, Words x) {
    const u8 *head = take(in, 19);
    Code code = {head[0], head[1], head[2], head + 3};
    require(in->call, code.class_bits == 2 || code.class_bits == 3);
    unsigned long_classes = (1u << code.class_bits) - code.short_classes;
    require(in->call, long_classes == 1 || long_classes == 2);
    require(in->call, x.w == 2 ? code.low_bits == 0 : x.w == 4 && (code.low_bits == 16 || code.low_bits <= 7));

    size_t tail = x.n % 256, body = x.n - tail;
    const u8 *sizes = take(in, 4 * ceil_div(body, BLOCK));
    for (size_t first = 0; first < body; first += BLOCK, sizes += 4) {
        Words block = {x.data + first * x.w, MIN(BLOCK, body - first), x.w};
        exponents_block(in, code, load16(sizes), load16(sizes + 2), block);
    }
    tz_stored(in, (Words){x.data + body * x.w, tail, x.w});
    TRACE(true, "exponents %u class bits", code.class_bits);
    TRACE(long_classes == 2, "exponents two long classes");
    TRACE(code.low_bits, "exponents low %s", code.low_bits == 16 ? "halves" : "bitmaps");
    TRACE(tail, "exponents tail");
    TRACE(body > BLOCK, "exponents blocks");
}
