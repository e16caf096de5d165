/* docs/format/frame.md, "TFLite Micro": codecs 7 to 9. */
#include "frame.h"

/* Element i is in channel i / stride % count. */
typedef struct {
    size_t count, stride;
} Channels;

static Channels channels_along(Call *call, const Box *box, size_t axis) {
    require(call, axis < box->ndim && (axis == 0 || axis == box->ndim - 1));
    return (Channels){box->shape[axis], axis == 0 ? box->words.n / box->shape[0] : 1};
}

static u32 take_from_top(Bits *bits, unsigned count) {
    u32 number = peek_from_top(bits) >> (32 - count);
    bits->position += count;
    return number;
}

static void lut(const u8 *header, Reader body, Bits *stream, const Box *box) {
    Words x = box->words;
    unsigned axis = header[5] >> 4, width = header[5] & 7, length = header[6];
    Channels channels = axis == 15 ? (Channels){1, 1} : channels_along(body.call, box, axis);
    require(body.call, width >= 1 && length <= 128 && body.left == (u64)channels.count * length * x.w);
    require(body.call, stream->size == ceil_div((u64)x.n * width, 8));
    for (size_t i = 0; i < x.n; i++) {
        u32 index = take_from_top(stream, width);
        require(body.call, index < length);
        put(x, i, load(body.at + (i / channels.stride % channels.count * length + index) * x.w, x.w));
    }
}

static void huffman(const u8 *header, Reader body, Bits *stream, const Box *box) {
    Words x = box->words;
    unsigned entry_size = header[5] & 1 ? 4 : 2, value_bits = 8 * entry_size - 5;
    require(body.call, box->dtype.kind == 'i' && x.w <= entry_size / 2 && body.left % entry_size == 0);
    for (size_t i = 0; i < x.n; i++) {
        u64 place = 0;
        for (unsigned k = (header[5] >> 4) + 1u;;) {
            place += peek_from_top(stream) >> (32 - k);
            require(body.call, place < body.left / entry_size && stream->position + k <= 8 * (u64)stream->size);
            u64 entry = load(body.at + place * entry_size, entry_size), value = low_bits(entry, value_bits);
            unsigned count = entry >> value_bits & 15;
            if (entry >> (value_bits + 4)) {
                require(body.call, count <= k);
                stream->position += count;
                put(x, i, value);
                break;
            }
            stream->position += k;
            place += value;
            k = count + 1;
        }
    }
}

static void pruning(Reader body, Bits *stream, const Box *box) {
    Words x = box->words;
    require(body.call, stream->size == ceil_div(x.n, 8));
    size_t count = 0;
    for (size_t i = 0; i < x.n; i++) count += take_from_top(stream, 1);
    Reader kept = take_reader(&body, count * x.w);

    Channels channels = {1, 1};
    const u8 *zero_points = (const u8 *)"";
    if (body.left) {
        require(body.call, box->dtype.kind == 'i' && x.w == 1);
        unsigned axis = read_u8(&body);
        if (axis) channels = channels_along(body.call, box, axis - 1);
        zero_points = take(&body, channels.count);
        require_end(&body);
    }
    stream->position = 0;
    for (size_t i = 0; i < x.n; i++)
        put(x, i, take_from_top(stream, 1) ? read_word(&kept, x.w) : zero_points[i / channels.stride % channels.count]);
}

void tz_tflite_micro(unsigned codec, Reader ancillary, Reader *in, const Box *box) {
    const u8 *header = take(&ancillary, 16);
    require(in->call, header[0] == codec - 7 && header[1] == 1 && header[4] == 1);
    require(in->call, box->dtype.kind == 'i' || box->dtype.kind == 'b' || box->dtype.float_type == FLOAT32);
    Bits stream = {in->at, in->left, 0};
    take(in, in->left);
    if (codec == 7) lut(header, ancillary, &stream, box);
    else if (codec == 8) huffman(header, ancillary, &stream, box);
    else pruning(ancillary, &stream, box);
}
