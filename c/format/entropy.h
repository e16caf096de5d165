/* docs/format/steps.md, "Entropy coders", and docs/format/fractal.md, "Bits". */
#ifndef TZ_ENTROPY_H
#define TZ_ENTROPY_H

#include "conventions.h"

void tz_run(Reader *in, unsigned mode, u8 *symbols, size_t n);

/* Frequencies whose total is 2^precision. */
typedef struct {
    u16 frequency[256], start[256];
    u8 symbol_of_slot[1 << 14];
} Table;

void tz_frequencies(Reader *in, unsigned precision, unsigned max_symbols, Table *table);

static inline unsigned pop_symbol(u64 *state, const Table *table, unsigned precision) {
    u64 slot = low_bits(*state, precision);
    unsigned symbol = table->symbol_of_slot[slot];
    *state = table->frequency[symbol] * (*state >> precision) + slot - table->start[symbol];
    return symbol;
}

static inline u32 pop_bits(u64 *state, unsigned count) {
    u32 bits = (u32)low_bits(*state, count);
    *state >>= count;
    return bits;
}

/* A context of the binary coder. It keeps p less 2^15, so that zeroed memory is a fresh context. */
typedef struct {
    int16_t lean;
    u8 n;
} Context;

typedef struct {
    u32 low, high, code;
    Bits stream;
} BinaryCoder;

static inline BinaryCoder binary_coder(Reader stream) {
    BinaryCoder coder = {0, UINT32_MAX, 0, {stream.at, stream.left, 0}};
    for (int k = 0; k < 4; k++) coder.code = coder.code << 8 | (u32)take_bits(&coder.stream, 8);
    return coder;
}

static inline bool read_bit(BinaryCoder *coder, Context *context) {
    int p = context->lean + 32768;
    u32 middle = coder->low + (u32)((u64)(coder->high - coder->low) * (u64)p >> 16);
    bool bit = coder->code <= middle;
    if (bit) coder->high = middle;
    else coder->low = middle + 1;
    while (coder->low >> 24 == coder->high >> 24) {
        coder->low <<= 8;
        coder->high = coder->high << 8 | 255;
        coder->code = coder->code << 8 | (u32)take_bits(&coder->stream, 8);
    }
    p += ((bit ? 65504 : 96) - p) >> MIN(bit_length(context->n + 2u), 6);
    context->lean = (int16_t)(p - 32768);
    if (context->n < 255) context->n++;
    return bit;
}

#endif
