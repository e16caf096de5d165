/* docs/format/frame.md, "Frame": the header, and the grid of chunks. */
#include "frame.h"
#include "json.h"

/* The codecs, by their numbers. */
enum {
    PLUG_IN, STORED, ZLIB, ZSTD, PLANES, TRANSFORMS, FRACTAL, LUT, HUFFMAN, PRUNING, DELTA, EXPONENTS, BOUNDED, CHECKED
};

typedef struct {
    tz_info info;
    Dtype dtype;
    size_t chunk_shape[TZ_MAX_AXES];
    size_t sub_axis; /* 0 for none, and otherwise the axis plus one. */
    u32 crc;
} Header;

/* Reads a size, that many bytes, and a CRC of all from `start`. `crc` goes from the starting value to the result. */
static Reader checked_fields(Reader *in, const u8 *start, u32 *crc) {
    Reader fields = tz_sized(in);
    *crc = tz_crc(*crc, start, (size_t)(in->at - start));
    require(in->call, *crc == read_word(in, 4));
    return fields;
}

static Header read_header(Reader *frame) {
    Header header = {.crc = 0};
    tz_info *info = &header.info;
    const u8 *start = take(frame, 4);
    require(frame->call, !memcmp(start, "\x89TZF", 4));
    if (read_u8(frame) != 1) tz_fail(frame->call, TZ_UNKNOWN);
    Reader in = checked_fields(frame, start, &header.crc);
    require(in.call, in.left <= 32 * MIB);

    Reader text = tz_sized(&in);
    header.dtype = tz_dtype(text);
    info->dtype = (const char *)text.at;
    info->dtype_size = text.left;
    info->item_size = header.dtype.item_size;
    info->ndim = tz_varint_within(&in, 0, TZ_MAX_AXES);

    size_t size = MAX(info->item_size, 1);
    bool is_empty = info->item_size == 0;
    for (size_t axis = 0; axis < info->ndim; axis++) {
        u64 length = tz_varint(&in);
        if (length > PTRDIFF_MAX / size) tz_fail(in.call, TZ_OVER_LIMIT);
        info->shape[axis] = (size_t)length;
        size *= MAX(info->shape[axis], 1);
        is_empty |= length == 0;
    }
    info->size = is_empty ? 0 : size;
    for (size_t axis = 0; axis < info->ndim; axis++)
        header.chunk_shape[axis] = tz_varint_within(&in, 1, MAX(info->shape[axis], 1));
    header.sub_axis = tz_varint_within(&in, 0, info->ndim);
    if (in.left) require(in.call, *tz_json(in).at == '{');
    return header;
}

static void run_codec(u64 codec, Reader ancillary, Reader *in, const Box *box) {
    TRACE(true, "codec %d", (int)codec);
    switch (codec) {
    case PLUG_IN: tz_fail(in->call, TZ_PLUG_IN);
    case FRACTAL: tz_fail(in->call, TZ_FRACTAL);
    case DELTA: tz_fail(in->call, TZ_DELTA);
    case STORED: tz_stored(in, box->words); break;
    case ZLIB: tz_zlib(in, box->words); break;
    case ZSTD: tz_zstd(in, box->words); break;
    case PLANES: tz_planes(in, box->words); break;
    case TRANSFORMS: tz_tree(in, box->words); break;
    case EXPONENTS: tz_exponents(in, box->words); break;
    case BOUNDED: tz_bounded(in, box); break;
    case LUT: case HUFFMAN: case PRUNING:
        tz_tflite_micro((unsigned)codec, take_reader(&ancillary, ancillary.left), in, box);
        break;
    case CHECKED: {
        unsigned inner = read_u8(&ancillary);
        u64 crc = read_word(&ancillary, 4);
        require(in->call, inner != CHECKED);
        run_codec(inner, take_reader(&ancillary, 0), in, box);
        require(in->call, crc == tz_crc(0, box->words.data, box->words.n * box->words.w));
        break;
    }
    default: tz_fail(in->call, TZ_UNKNOWN);
    }
    require_end(&ancillary);
    require_end(in);
}

static void undo_sub_filter(const Box *box, size_t axis) {
    Words x = box->words;
    size_t stride = box->dtype.item_size / x.w;
    for (size_t later = axis + 1; later < box->ndim; later++) stride *= box->shape[later];
    size_t line = stride * box->shape[axis];
    for (size_t start = 0; start < x.n; start += line)
        for (size_t i = start + stride; i < start + line; i++) put(x, i, get(x, i) + get(x, i - stride));
}

static void decode_chunk(Reader in, const Header *header, const Box *box) {
    u64 codec = tz_varint(&in);
    Reader ancillary = tz_sized(&in);
    run_codec(codec, ancillary, &in, box);
    if (header->sub_axis) undo_sub_filter(box, header->sub_axis - 1);
    if (box->dtype.is_big_endian)
        for (size_t i = 0; i < box->words.n; i++) reverse_bytes(box->words.data + i * box->words.w, box->words.w);
}

/* Moves `place` on in C order, and says whether it is still inside `shape`. Without `steps`, each is 1. */
static bool advance(size_t *place, const size_t *steps, const size_t *shape, size_t ndim) {
    while (ndim--) {
        place[ndim] += steps ? steps[ndim] : 1;
        if (place[ndim] < shape[ndim]) return true;
        place[ndim] = 0;
    }
    return false;
}

static size_t offset_of(const tz_info *info, const size_t *place) {
    size_t elements = 0;
    for (size_t axis = 0; axis < info->ndim; axis++) elements = elements * info->shape[axis] + place[axis];
    return elements * info->item_size;
}

/* Whether the box lies in one piece in the tensor's memory. */
static bool is_contiguous(const Box *box, const tz_info *info) {
    size_t axis = 0;
    while (axis < box->ndim && box->shape[axis] == 1) axis++;
    while (++axis < box->ndim)
        if (box->shape[axis] != info->shape[axis]) return false;
    return true;
}

static void scatter_rows(const Box *box, const tz_info *info, u8 *corner) {
    size_t place[TZ_MAX_AXES] = {0}, row_size = box->shape[box->ndim - 1] * info->item_size;
    const u8 *row = box->words.data;
    do {
        memcpy(corner + offset_of(info, place), row, row_size);
        row += row_size;
    } while (advance(place, NULL, box->shape, box->ndim - 1));
}

static void decode_chunks(Reader *in, const Header *header, u8 *out) {
    const tz_info *info = &header->info;
    size_t corner[TZ_MAX_AXES] = {0};
    u32 number = 0;
    do {
        Box box = {.dtype = header->dtype, .ndim = info->ndim};
        size_t size = info->item_size;
        for (size_t axis = 0; axis < info->ndim; axis++) {
            box.shape[axis] = MIN(header->chunk_shape[axis], info->shape[axis] - corner[axis]);
            size *= box.shape[axis];
        }
        Allocation *mark = in->call->latest;
        u8 *target = out + offset_of(info, corner);
        u8 *data = is_contiguous(&box, info) ? target : tz_allocate(in->call, size, 1);
        box.words = (Words){data, size / box.dtype.word_size, box.dtype.word_size};
        u32 crc = header->crc + number++;
        decode_chunk(checked_fields(in, in->at, &crc), header, &box);
        if (data != target) scatter_rows(&box, info, target);
        tz_release(in->call, mark);
    } while (advance(corner, header->chunk_shape, info->shape, info->ndim));
}

typedef struct {
    const u8 *frame;
    size_t frame_size;
    void *out;
    size_t capacity;
} Request;

static void read_info(Call *call, void *arguments) {
    Request *request = arguments;
    Reader in = {call, request->frame, request->frame_size};
    *(tz_info *)request->out = read_header(&in).info;
}

static void decode(Call *call, void *arguments) {
    Request *request = arguments;
    Reader in = {call, request->frame, request->frame_size};
    Header header = read_header(&in);
    if (header.info.size > request->capacity) tz_fail(call, TZ_OVER_LIMIT);
    if (header.info.size) decode_chunks(&in, &header, request->out);
    require_end(&in);
}

tz_status tz_read_info(const void *frame, size_t frame_size, tz_info *info) {
    return tz_call(read_info, &(Request){frame, frame_size, info, sizeof *info}, 0);
}

tz_status tz_decode(const void *frame, size_t frame_size, void *out, size_t capacity, size_t memory_limit) {
    return tz_call(decode, &(Request){frame, frame_size, out, capacity}, memory_limit);
}
