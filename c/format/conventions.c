/* Failing, allocating within a limit, and the fields of docs/format/README.md. */
#include "conventions.h"

#include <math.h>
#include <stdlib.h>
#include <zlib.h>

const char *tz_status_text(tz_status status) {
    switch (status) {
    case TZ_OK: return "no error";
    case TZ_CORRUPT: return "the data is damaged, or is not tensorzip's";
    case TZ_UNKNOWN: return "the data has a version, dtype, codec or step that this reader does not know";
    case TZ_FRACTAL: return "the tensor is in the fractal codec, which only the Python package reads";
    case TZ_PLUG_IN: return "the tensor is in a plug-in's codec, which only the Python package reads";
    case TZ_DELTA: return "the tensor is a delta from a base, which only the Python package reads";
    case TZ_OVER_LIMIT: return "decoding needs more memory than the limit allows";
    case TZ_NO_MEMORY: return "out of memory";
    }
    return "unknown status";
}

struct Allocation {
    Allocation *earlier;
    size_t size;
    u64 data[];
};

void *tz_allocate(Call *call, u64 count, size_t size) {
    if (call->allowance < sizeof(Allocation) || count > (call->allowance - sizeof(Allocation)) / size)
        tz_fail(call, TZ_OVER_LIMIT);
    size_t total = sizeof(Allocation) + (size_t)count * size;
    Allocation *allocation = calloc(1, total);
    if (!allocation) tz_fail(call, TZ_NO_MEMORY);
    allocation->earlier = call->latest;
    allocation->size = total;
    call->latest = allocation;
    call->allowance -= total;
    return allocation->data;
}

void tz_release(Call *call, Allocation *mark) {
    while (call->latest != mark) {
        Allocation *allocation = call->latest;
        call->latest = allocation->earlier;
        call->allowance += allocation->size;
        free(allocation);
    }
}

void tz_fail(Call *call, tz_status status) {
    call->status = status;
    longjmp(call->on_failure, 1);
}

tz_status tz_call(void (*work)(Call *, void *), void *arguments, size_t memory_limit) {
    Call call = {.status = TZ_OK, .latest = NULL, .allowance = memory_limit};
    if (!setjmp(call.on_failure)) work(&call, arguments);
    tz_release(&call, NULL);
    return call.status;
}

u64 tz_varint(Reader *in) {
    u64 number = 0;
    for (unsigned shift = 0;; shift += 7) {
        u64 byte = read_u8(in);
        require(in->call, shift < 63 || byte <= 1);
        number |= (byte & 127) << shift;
        if (byte < 128) return number;
    }
}

size_t tz_varint_within(Reader *in, u64 lowest, u64 highest) {
    u64 number = tz_varint(in);
    require(in->call, lowest <= number && number <= highest);
    return (size_t)number;
}

Reader tz_sized(Reader *in) { return take_reader(in, tz_varint(in)); }

double tz_finite_double(Reader *in) {
    union { u64 bits; double value; } number = {read_word(in, 8)};
    require(in->call, isfinite(number.value));
    return number.value;
}

u32 tz_crc(u32 start, const u8 *data, size_t size) { return (u32)crc32_z(start, data, size); }
