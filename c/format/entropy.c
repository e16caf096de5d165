/* docs/format/steps.md: runs, frequencies, and the blocks step. */
#include "entropy.h"
#include "frame.h"

enum { RAW, BITMAPS, HUFFMAN, RANS, TUPLES };
enum { LONGEST_CODE = 11, RANS_PRECISION = 14, RANS_BLOCK = 65536 };

static void bitmaps(Reader *in, u8 *symbols, size_t n) {
    unsigned mask = read_u8(in);
    memset(symbols, (int)read_u8(in), n);
    for (unsigned bit = 0; bit < 8; bit++) {
        if (!(mask >> bit & 1)) continue;
        const u8 *bitmap = take(in, ceil_div(n, 8));
        for (size_t i = 0; i < n; i++) symbols[i] |= (u8)(bitmap_has(bitmap, i) << bit);
    }
}

typedef struct {
    u8 symbol, length;
} Code;

/* Fills in the code that each string of 11 bits starts with. */
static void read_codes(Reader *in, Code *codes) {
    u8 lengths[256] = {0};
    unsigned symbol = 0, total = 0, byte = 0;
    for (unsigned k = 0; total < 1 << LONGEST_CODE; k++) {
        require(in->call, symbol < 256);
        byte = k % 2 ? byte >> 4 : read_u8(in);
        unsigned nibble = byte & 15;
        if (nibble > LONGEST_CODE) {
            symbol += 2u << 2 * (nibble - 12);
        } else {
            lengths[symbol++] = (u8)nibble;
            if (nibble) total += 1u << (LONGEST_CODE - nibble);
        }
    }
    require(in->call, total == 1 << LONGEST_CODE);
    for (unsigned length = LONGEST_CODE; length; length--)
        for (unsigned each = 0; each < symbol; each++)
            if (lengths[each] == length)
                for (unsigned k = 0; k < 1u << (LONGEST_CODE - length); k++) *codes++ = (Code){(u8)each, (u8)length};
}

static void huffman(Reader *in, u8 *symbols, size_t n) {
    Code codes[1 << LONGEST_CODE];
    read_codes(in, codes);
    size_t streams = 6 * (size_t)ceil_div(n, 24576), m = 8 * (size_t)ceil_div(n, 8 * streams);
    const u8 *sizes = take(in, 2 * streams);
    size_t size = 1;
    for (size_t j = 0; j < streams; j++) size += load16(sizes + 2 * j);
    Bits stream = {take(in, size), size, 0};
    for (size_t j = 0, start = 0; j < streams; start += load16(sizes + 2 * j++)) {
        stream.position = 8 * (u64)start;
        for (size_t i = j * m, end = MIN(i + m, n); i < end;) {
            /* One look at the stream serves for as long as a whole code is sure to be left in it. */
            u32 window = peek_from_top(&stream), used = 0;
            while (used <= 32 - LONGEST_CODE && i < end) {
                Code code = codes[window >> (32 - LONGEST_CODE)];
                symbols[i++] = code.symbol;
                window <<= code.length;
                used += code.length;
            }
            stream.position += used;
        }
    }
}

void tz_frequencies(Reader *in, unsigned precision, unsigned max_symbols, Table *table) {
    size_t total = (size_t)1 << precision;
    for (size_t symbol = 0, start = 0; start < total; symbol++) {
        require(in->call, symbol < max_symbols);
        size_t frequency = tz_varint_within(in, 0, total - start);
        table->frequency[symbol] = (u16)frequency;
        table->start[symbol] = (u16)start;
        memset(table->symbol_of_slot + start, (int)symbol, frequency);
        start += frequency;
        if (!frequency) symbol += read_u8(in);
    }
}

static void rans(Reader *in, u8 *symbols, size_t n) {
    Table table;
    tz_frequencies(in, RANS_PRECISION, 256, &table);
    for (size_t first = 0; first < n; first += RANS_BLOCK) {
        size_t length = MIN(RANS_BLOCK, n - first), count = tz_varint_within(in, 0, in->left / 4);
        u64 states[4];
        for (int k = 0; k < 4; k++) {
            states[k] = read_word(in, 8);
            require(in->call, states[k] >> 63 == 0);
        }
        Reader words = take_reader(in, 4 * count);
        u8 *next = symbols + first;
        for (size_t round = 0; round < length / 8; round++)
            for (int k = 0; k < 4; k++) {
                *next++ = (u8)pop_symbol(&states[k], &table, RANS_PRECISION);
                *next++ = (u8)pop_symbol(&states[k], &table, RANS_PRECISION);
                if (states[k] >> 31 == 0) states[k] = states[k] << 32 | read_word(&words, 4);
            }
        require_end(&words);
        memcpy(next, take(in, length % 8), length % 8);
    }
}

void tz_run(Reader *in, unsigned mode, u8 *symbols, size_t n) {
    TRACE(true, "mode %u", mode);
    switch (mode) {
    case RAW: memcpy(symbols, take(in, n), n); break;
    case BITMAPS: bitmaps(in, symbols, n); break;
    case HUFFMAN: huffman(in, symbols, n); break;
    case RANS: rans(in, symbols, n); break;
    default: tz_fail(in->call, TZ_CORRUPT);
    }
}

/* ---- Blocks ---- */

static Reader read_run(Reader *in, size_t n) {
    u8 *symbols = tz_allocate(in->call, n, 1);
    if (n) tz_run(in, read_u8(in), symbols, n);
    return (Reader){in->call, symbols, n};
}

static void tuples(Reader *in, u8 *symbols, size_t m) {
    TRACE(true, "mode %d", TUPLES);
    unsigned b = read_u8(in);
    require(in->call, m >= 64 && (b == 1 || b == 2 || b == 4));
    size_t size = m / 64 * 8 * b, count = tz_varint_within(in, 0, m - size), tail = m % 64;
    Reader packed = read_run(in, size), escapes = read_run(in, count);
    for (size_t i = 0; i < m - tail; i++) {
        unsigned symbol = (unsigned)low_bits((u64)packed.at[i * b / 8] >> i * b % 8, b);
        symbols[i] = (u8)(symbol == (1u << b) - 1 ? read_u8(&escapes) : symbol);
    }
    memcpy(symbols + m - tail, take(&escapes, tail), tail);
    require_end(&escapes);
}

/* The number of symbols in the row of a block that starts at column x of row y. */
static size_t block_row_size(size_t n, size_t columns, size_t y, size_t x) {
    size_t start = y * columns + x;
    return start < n ? MIN(MIN(8, columns - x), n - start) : 0;
}

void tz_blocks(Reader *in, Words words) {
    require(in->call, words.w == 1);
    size_t n = words.n, columns = tz_varint_within(in, 1, n);
    size_t across = (size_t)ceil_div(columns, 8), count = across * (size_t)ceil_div(n, 8 * columns);
    const u8 *moves = read_run(in, count).at;

    size_t sizes[32] = {0};
    for (size_t block = 0, class = 0; block < count; block++) {
        size_t top = block / across * 8, x = block % across * 8;
        class = (class + moves[block]) % 32;
        for (size_t y = top; y < top + 8; y++) sizes[class] += block_row_size(n, columns, y, x);
    }
    u8 *next[32], *symbols = tz_allocate(in->call, n, 1);
    for (size_t class = 0; class < 32; symbols += sizes[class++]) {
        next[class] = symbols;
        if (!sizes[class]) continue;
        unsigned mode = read_u8(in);
        if (mode == TUPLES) tuples(in, symbols, sizes[class]);
        else tz_run(in, mode, symbols, sizes[class]);
    }
    for (size_t block = 0, class = 0; block < count; block++) {
        size_t top = block / across * 8, x = block % across * 8;
        class = (class + moves[block]) % 32;
        for (size_t y = top, size; y < top + 8 && (size = block_row_size(n, columns, y, x)); y++) {
            memcpy(words.data + y * columns + x, next[class], size);
            next[class] += size;
        }
    }
}
