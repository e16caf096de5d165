/* docs/format/frame.md, "Dtypes" and "Words". */
#include "frame.h"
#include "json.h"

static const struct {
    const char *name;
    unsigned item_size, word_size;
} ML_DTYPES[] = {
    {"bfloat16", 2, 2},      {"complex32", 4, 2},       {"bcomplex32", 4, 2},      {"float8_e3m4", 1, 1},
    {"float8_e4m3", 1, 1},   {"float8_e4m3fn", 1, 1},   {"float8_e4m3fnuz", 1, 1}, {"float8_e4m3b11fnuz", 1, 1},
    {"float8_e5m2", 1, 1},   {"float8_e5m2fnuz", 1, 1}, {"float8_e8m0fnu", 1, 1},  {"float6_e2m3fn", 1, 1},
    {"float6_e3m2fn", 1, 1}, {"float4_e2m1fn", 1, 1},   {"int1", 1, 1},            {"int2", 1, 1},
    {"int4", 1, 1},          {"uint1", 1, 1},           {"uint2", 1, 1},           {"uint4", 1, 1},
};

static unsigned gcd_with_8(size_t size) { return size % 8 == 0 ? 8 : size % 4 == 0 ? 4 : size % 2 == 0 ? 2 : 1; }

static bool has_size(char kind, u64 size) {
    switch (kind) {
    case 'b': return size == 1;
    case 'i': case 'u': return is_width(size);
    case 'f': return size == 2 || size == 4 || size == 8 || size == 12 || size == 16;
    case 'c': return size == 8 || size == 16 || size == 24 || size == 32;
    case 'm': case 'M': return size == 8;
    case 'S': case 'V': return size <= INT32_MAX;
    case 'U': return size <= INT32_MAX / 4;
    default: return false;
    }
}

/* Such as "[ns]" or "[10s]". */
static bool is_time_unit(Reader text) {
    static const char *const units[] = {"Y]", "M]", "W]", "D]", "h]", "m]", "s]",
                                        "ms]", "us]", "ns]", "ps]", "fs]", "as]"};
    take(&text, 1);
    Reader count = text;
    while (text.left && *text.at >= '0' && *text.at <= '9') take(&text, 1);
    count.left -= text.left;
    if (count.left && (text_is(count, "1") || (count.left > 1 && *count.at == '0'))) return false;
    for (size_t k = 0; k < sizeof units / sizeof *units; k++)
        if (text_is(text, units[k])) return true;
    return false;
}

static Dtype numpy_dtype(Reader text) {
    char order = (char)read_u8(&text), kind = (char)read_u8(&text);
    const u8 *unit = kind == 'm' || kind == 'M' ? memchr(text.at, '[', text.left) : NULL;
    u64 size = tz_json_integer(unit ? take_reader(&text, (u64)(unit - text.at)) : text);
    if (!has_size(kind, size) || (unit && !is_time_unit(text))) tz_fail(text.call, TZ_UNKNOWN);
    bool has_order = kind == 'U' || (size > 1 && kind != 'S' && kind != 'V');
    require(text.call, has_order ? order == '<' || order == '>' : order == '|');

    Dtype dtype = {(size_t)size, gcd_with_8((size_t)size), order == '>', kind, NOT_A_FLOAT};
    if (kind == 'S') dtype.word_size = 1;
    if (kind == 'U') dtype.word_size = 4, dtype.item_size *= 4;
    if (kind == 'c') dtype.word_size = gcd_with_8(dtype.item_size / 2);
    if (kind == 'f' && size <= 8) dtype.float_type = size == 2 ? FLOAT16 : size == 4 ? FLOAT32 : FLOAT64;
    return dtype;
}

Dtype tz_dtype(Reader text) {
    require(text.call, text.left > 0);
    if (*text.at == '{') {
        u64 size = tz_json_integer(tz_json_find(tz_json(text), "itemsize"));
        require(text.call, size <= INT32_MAX);
        return (Dtype){(size_t)size, gcd_with_8((size_t)size), false, 0, NOT_A_FLOAT};
    }
    Reader name = text;
    bool is_big_endian = *name.at == '>' && take(&name, 1);
    for (size_t k = 0; k < sizeof ML_DTYPES / sizeof *ML_DTYPES; k++)
        if (text_is(name, ML_DTYPES[k].name))
            return (Dtype){ML_DTYPES[k].item_size, ML_DTYPES[k].word_size, is_big_endian, 0,
                           text_is(name, "bfloat16") ? BFLOAT16 : NOT_A_FLOAT};
    if (!memchr("<>|", *text.at, 3)) tz_fail(text.call, TZ_UNKNOWN);
    return numpy_dtype(text);
}
