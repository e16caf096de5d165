/* The terms of docs/format/README.md, and what the files of the decoder share. */
#ifndef TZ_CONVENTIONS_H
#define TZ_CONVENTIONS_H

#include <float.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "../tensorzip.h"

#if FLT_EVAL_METHOD == 2 || defined(__FAST_MATH__)
#error "Each floating-point operation must be rounded by itself: use SSE2 on x86, and never -ffast-math."
#endif
#if (-3 >> 1) != -2
#error "A right shift of a negative number must round down."
#endif

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#define MIB ((size_t)1 << 20)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(x, low, high) MIN(MAX(x, low), high)

/* The tests define TZ_TRACE, to learn which parts of the format their files cover. */
#ifdef TZ_TRACE
void tz_trace(const char *format, ...);
#define TRACE(condition, ...) ((condition) ? tz_trace(__VA_ARGS__) : (void)0)
#else
#define TRACE(...) ((void)0)
#endif

/* ---- One call of the library. A failure jumps back to tz_call, which frees all that was allocated. ---- */

typedef struct Allocation Allocation;
typedef struct {
    jmp_buf on_failure;
    volatile tz_status status;
    Allocation *volatile latest;
    size_t allowance;
} Call;

tz_status tz_call(void (*work)(Call *, void *), void *arguments, size_t memory_limit);
#ifdef __GNUC__
__attribute__((noreturn))
#endif
void tz_fail(Call *call, tz_status status);
/* Gives zeroed memory. */
void *tz_allocate(Call *call, u64 count, size_t size);
/* Frees all that was allocated since `call->latest` was `mark`. */
void tz_release(Call *call, Allocation *mark);

static inline void require(Call *call, bool condition) {
    if (!condition) tz_fail(call, TZ_CORRUPT);
}

/* ---- Numbers ---- */

static inline u64 ceil_div(u64 a, u64 b) { return a / b + (a % b != 0); }
static inline u64 low_bits(u64 x, unsigned count) { return x & (((u64)1 << count) - 1); }
static inline u64 unzigzag(u64 u) { return (u >> 1) ^ (0 - (u & 1)); }
static inline bool is_width(u64 w) { return w == 1 || w == 2 || w == 4 || w == 8; }

static inline int64_t to_signed(u64 x, unsigned bits) { return (int64_t)(x << (64 - bits)) >> (64 - bits); }

static inline unsigned bit_length(u64 x) {
#ifdef __GNUC__
    return x ? 64 - (unsigned)__builtin_clzll(x) : 0;
#else
    unsigned length = 0;
    for (; x; x >>= 1) length++;
    return length;
#endif
}

static inline u64 median(u64 west, u64 north, u64 northwest) {
    u64 low = MIN(west, north), high = MAX(west, north);
    return low + high - CLAMP(northwest, low, high);
}

static inline int64_t signed_median(int64_t west, int64_t north, int64_t northwest) {
    return CLAMP(west + north - northwest, MIN(west, north), MAX(west, north));
}

/* ---- Little-endian words ---- */

static inline u32 load16(const u8 *p) { return (u32)p[0] | (u32)p[1] << 8; }
static inline u32 load32(const u8 *p) { return load16(p) | load16(p + 2) << 16; }
static inline u64 load64(const u8 *p) { return load32(p) | (u64)load32(p + 4) << 32; }
static inline void store16(u8 *p, u64 x) { p[0] = (u8)x, p[1] = (u8)(x >> 8); }
static inline void store32(u8 *p, u64 x) { store16(p, x), store16(p + 2, x >> 16); }
static inline void store64(u8 *p, u64 x) { store32(p, x), store32(p + 4, x >> 32); }

static inline u64 load(const u8 *p, unsigned w) {
    return w == 4 ? load32(p) : w == 2 ? load16(p) : w == 1 ? *p : load64(p);
}

/* n words of w bytes. */
typedef struct {
    u8 *data;
    size_t n;
    unsigned w;
} Words;

static inline u64 get(Words x, size_t i) { return load(x.data + i * x.w, x.w); }

/* Wraps the word to w bytes. */
static inline void put(Words x, size_t i, u64 word) {
    if (x.w == 4) store32(x.data + 4 * i, word);
    else if (x.w == 2) store16(x.data + 2 * i, word);
    else if (x.w == 1) x.data[i] = (u8)word;
    else store64(x.data + 8 * i, word);
}

static inline Words new_words(Call *call, size_t n, unsigned w) { return (Words){tz_allocate(call, n, w), n, w}; }
static inline bool bitmap_has(const u8 *bitmap, size_t i) { return bitmap[i / 8] >> i % 8 & 1; }

static inline void reverse_bytes(u8 *word, unsigned w) {
    for (unsigned k = 0; k < w / 2; k++) {
        u8 byte = word[k];
        word[k] = word[w - 1 - k];
        word[w - 1 - k] = byte;
    }
}

/* The bits of a binary64 if w is 8, and otherwise those of the nearest binary32. */
static inline u64 float_bits(double value, unsigned w) {
    union { double value; u64 bits; } wide = {value};
    union { float value; u32 bits; } narrow = {(float)value};
    return w == 8 ? wide.bits : narrow.bits;
}

/* ---- Reading fields. Each read fails the call if the bytes run out. ---- */

typedef struct {
    Call *call;
    const u8 *at;
    size_t left;
} Reader;

static inline const u8 *take(Reader *in, u64 size) {
    require(in->call, size <= in->left);
    in->at += size;
    in->left -= (size_t)size;
    return in->at - size;
}

static inline Reader take_reader(Reader *in, u64 size) { return (Reader){in->call, take(in, size), (size_t)size}; }
static inline u64 read_word(Reader *in, unsigned w) { return load(take(in, w), w); }
static inline unsigned read_u8(Reader *in) { return *take(in, 1); }
static inline int16_t read_i16(Reader *in) { return (int16_t)load16(take(in, 2)); }
static inline void require_end(const Reader *in) { require(in->call, in->left == 0); }

u64 tz_varint(Reader *in);
size_t tz_varint_within(Reader *in, u64 lowest, u64 highest);
/* A varint size, and that many bytes. */
Reader tz_sized(Reader *in);
double tz_finite_double(Reader *in);
u32 tz_crc(u32 start, const u8 *data, size_t size);

/* Numbers that have their low bits first, and fill each byte from the bottom. Past the end are zeros. */
typedef struct {
    const u8 *data;
    size_t size;
    u64 position;
} Bits;

/* Takes up to 56 bits. */
static inline u64 take_bits(Bits *bits, unsigned count) {
    u64 byte = bits->position / 8, window = 0;
    if (byte + 8 <= bits->size) window = load64(bits->data + byte);
    else for (unsigned k = 0; byte + k < bits->size; k++) window |= (u64)bits->data[byte + k] << 8 * k;
    window >>= bits->position % 8;
    bits->position += count;
    return low_bits(window, count);
}

/* The next 32 bits of a stream that is read from the top of each byte. Past the end are zeros. */
static inline u32 peek_from_top(const Bits *bits) {
    u64 byte = bits->position / 8, window = 0;
    if (byte + 5 <= bits->size) {
        const u8 *p = bits->data + byte;
        window = (u64)((u32)p[0] << 24 | (u32)p[1] << 16 | (u32)p[2] << 8 | p[3]) << 8 | p[4];
    } else {
        for (unsigned k = 0; byte + k < bits->size; k++) window |= (u64)bits->data[byte + k] << (32 - 8 * k);
    }
    return (u32)(window >> (8 - bits->position % 8));
}

#endif
