/* docs/format/archive.md: finding the index, and listing its tensors. */
#include "json.h"

enum { HEAD_SIZE = 18, OLD_HEAD_SIZE = 5, TRAILER_SIZE = 12, MAX_EARLIER_PAGES = 63 };

typedef struct {
    size_t offset, size;
    bool is_delta;
} Frame;

typedef struct {
    const u8 *data;
    size_t size;
    tz_visitor *visit;
    void *context;
    Call *call;
    bool names_all;
    Reader displaced; /* The bytes that the head has overwritten, in hexadecimal, if there are any. */
} Archive;

static void check(Call *call, tz_status status) {
    if (status != TZ_OK) tz_fail(call, status);
}

/* Gives the JSON of the block that ends at `end`, and says where the block starts. */
static Reader read_block(Archive *a, u64 end, const char *marker, size_t *start) {
    require(a->call, end >= OLD_HEAD_SIZE + TRAILER_SIZE && end <= a->size && !memcmp(a->data + end - 4, marker, 4));
    u64 frame_end = end - TRAILER_SIZE, offset = load64(a->data + frame_end);
    require(a->call, offset >= OLD_HEAD_SIZE && offset < frame_end);
    *start = (size_t)offset;
    size_t size = (size_t)(frame_end - offset);
    tz_info info;
    check(a->call, tz_read_info(a->data + offset, size, &info));
    require(a->call, info.size <= 256 * MIB);
    u8 *text = tz_allocate(a->call, info.size, 1);
    check(a->call, tz_decode(a->data + offset, size, text, info.size, a->call->allowance));
    return tz_json((Reader){a->call, text, info.size});
}

/* Takes a size from a list, and adds it to an offset that must stay in the file. */
static void move_on(Archive *a, size_t *offset, Reader *sizes) {
    u64 size = tz_json_integer(tz_json_next(sizes));
    require(a->call, size <= a->size - *offset);
    *offset += (size_t)size;
}

static Frame read_record(Archive *a, Reader record, size_t *offset) {
    Frame frame = {.offset = *offset};
    Reader items = tz_json_items(record);
    for (Reader sizes = tz_json_items(tz_json_next(&items)); sizes.left;) move_on(a, offset, &sizes);
    frame.size = *offset - frame.offset;
    if (items.left) {
        tz_json_next(&items);
        for (Reader digests = tz_json_items(tz_json_next(&items)); digests.left;)
            frame.is_delta |= !text_is(tz_json_next(&digests), "null");
    }
    return frame;
}

static unsigned hex_digit(unsigned digit) { return digit <= '9' ? digit - '0' : digit - 'a' + 10; }

static const u8 *frame_bytes(Archive *a, Frame frame) {
    if (frame.offset != OLD_HEAD_SIZE || !a->displaced.left) return a->data + frame.offset;
    u8 *copy = memcpy(tz_allocate(a->call, frame.size, 1), a->data + frame.offset, frame.size);
    Reader digits = tz_json_string(a->displaced);
    for (size_t k = 0; k < MIN(frame.size, HEAD_SIZE - OLD_HEAD_SIZE); k++) {
        const u8 *pair = take(&digits, 2);
        copy[k] = (u8)(16 * hex_digit(pair[0]) + hex_digit(pair[1]));
    }
    return copy;
}

static void visit_tensors(Archive *a, Reader index, const Frame *frames, size_t count) {
    for (Reader records = tz_json_items(tz_json_find(index, "tensors")); records.left;) {
        Allocation *mark = a->call->latest;
        Reader items = tz_json_items(tz_json_next(&records)), name = tz_json_string(tz_json_next(&items));
        u64 number = tz_json_integer(tz_json_next(&items));
        Reader transposed = tz_json_next(&items);
        require(a->call, number < count && (text_is(transposed, "true") || text_is(transposed, "false")));
        Frame frame = frames[number];
        tz_entry entry = {(const char *)name.at, name.left, frame_bytes(a, frame), frame.size,
                          text_is(transposed, "true"), frame.is_delta ? TZ_DELTA : TZ_OK};
        check(a->call, a->visit(&entry, a->context));
        tz_release(a->call, mark);
    }
}

static void read_properties(Archive *a, Reader index) {
    Reader names_all = tz_json_find(index, "names_all");
    if (names_all.left) a->names_all = text_is(names_all, "true");
    a->displaced = tz_json_find(index, "displaced");
}

/* ---- Version 5 ---- */

static void visit_page(Archive *a, Reader page) {
    Reader list = tz_json_find(page, "frames"), records = tz_json_items(list);
    Reader gaps = tz_json_items(tz_json_find(page, "gaps")), labels = tz_json_items(tz_json_find(page, "labels"));
    size_t count = tz_json_count(list), offset = 0;
    Frame *frames = tz_allocate(a->call, count, sizeof *frames);
    for (size_t k = 0; k < count; k++) {
        move_on(a, &offset, &gaps);
        frames[k] = read_record(a, tz_json_next(&records), &offset);
        move_on(a, &offset, &labels);
    }
    visit_tensors(a, page, frames, count);
}

static Reader block_at(Archive *a, Reader place) {
    Reader items = tz_json_items(place);
    u64 offset = tz_json_integer(tz_json_next(&items));
    size_t start;
    Reader block = read_block(a, tz_json_integer(tz_json_next(&items)), "\x89TZE", &start);
    require(a->call, start == offset);
    return block;
}

static bool has_sound_head(const Archive *a) {
    const u8 *version_5 = (const u8 *)"\x89TZA\x05";
    return a->size >= HEAD_SIZE && tz_crc(tz_crc(0, version_5, 5), a->data + 5, 9) == load32(a->data + 14);
}

static void list_version_5(Archive *a) {
    unsigned state = a->data[5];
    u64 end = load64(a->data + 6);
    require(a->call, state == 0 ? end == 0 : state == 1 ? end == a->size : state == 2);
    size_t start;
    Reader newest = read_block(a, state ? end : a->size, "\x89TZE", &start);
    Reader properties = tz_json_find(newest, "properties"), earlier = tz_json_find(newest, "earlier");
    read_properties(a, properties.left ? block_at(a, properties) : newest);
    if (earlier.left) {
        require(a->call, tz_json_count(earlier) <= MAX_EARLIER_PAGES);
        for (Reader places = tz_json_items(earlier); places.left;) {
            Allocation *mark = a->call->latest;
            visit_page(a, block_at(a, tz_json_next(&places)));
            tz_release(a->call, mark);
        }
    }
    visit_page(a, newest);
}

/* ---- Versions 1 to 4 ---- */

/* Whether the bytes are laid out as one frame, going by the sizes of its header and its chunks alone. */
static bool looks_like_a_frame(const u8 *data, size_t size) {
    if (size < 5 || memcmp(data, "\x89TZF", 4)) return false;
    u64 at = 5;
    for (int part = 0; part <= 4096 && at < size; part++) {
        u64 length = 0, byte = 128;
        for (unsigned shift = 0; byte >= 128 && shift < 56 && at < size; shift += 7) {
            byte = data[at++];
            length |= (byte & 127) << shift;
        }
        at += length + 4;
    }
    return at == size;
}

static size_t last_complete_end(const Archive *a) {
    for (size_t end = a->size; end >= OLD_HEAD_SIZE + TRAILER_SIZE; end--) {
        if (memcmp(a->data + end - 4, "\x89TZA", 4)) continue;
        u64 frame_end = end - TRAILER_SIZE, offset = load64(a->data + frame_end);
        if (offset < frame_end && looks_like_a_frame(a->data + offset, (size_t)(frame_end - offset))) return end;
    }
    return 0;
}

typedef struct Addition {
    struct Addition *later;
    Reader index;
    size_t start;
} Addition;

static void list_earlier_version(Archive *a, unsigned version) {
    Addition *first = NULL;
    size_t count = 0, end = version == 4 ? last_complete_end(a) : a->size;
    do {
        Addition *addition = tz_allocate(a->call, 1, sizeof *addition);
        size_t block_start, size = 0;
        addition->index = read_block(a, end, "\x89TZA", &block_start);
        for (Reader records = tz_json_items(tz_json_find(addition->index, "frames")); records.left; count++)
            read_record(a, tz_json_next(&records), &size);
        require(a->call, size <= block_start - OLD_HEAD_SIZE && (version >= 3 || !first));
        addition->start = end = block_start - size;
        addition->later = first;
        first = addition;
    } while (end != OLD_HEAD_SIZE);

    Frame *frames = tz_allocate(a->call, count, sizeof *frames);
    count = 0;
    for (Addition *addition = first; addition; addition = addition->later) {
        for (Reader records = tz_json_items(tz_json_find(addition->index, "frames")); records.left;)
            frames[count++] = read_record(a, tz_json_next(&records), &addition->start);
        read_properties(a, addition->index);
        visit_tensors(a, addition->index, frames, count);
    }
}

static void list(Call *call, void *arguments) {
    Archive *a = arguments;
    a->call = call;
    require(call, a->size >= OLD_HEAD_SIZE && !memcmp(a->data, "\x89TZA", 4));
    unsigned version = a->data[4];
    require(call, has_sound_head(a) == (version == 5));
    if (version == 5) list_version_5(a);
    else if (version >= 1 && version <= 4) list_earlier_version(a, version);
    else tz_fail(call, TZ_UNKNOWN);
}

tz_status tz_list(const void *archive, size_t size, size_t memory_limit, tz_visitor *visit, void *context,
                  int *is_complete) {
    Archive a = {.data = archive, .size = size, .visit = visit, .context = context, .names_all = true};
    tz_status status = tz_call(list, &a, memory_limit);
    if (is_complete) *is_complete = a.names_all;
    return status;
}
