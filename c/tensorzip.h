/* Reads tensorzip's frames and archives, as docs/format/ specifies them. docs/c-reader.md has an example.
 *
 * The input may be untrusted. No call keeps any state, so threads need no locks. A call allocates at most
 * `memory_limit` bytes, beside the fixed state of zstd or zlib, and frees them before it returns. */
#ifndef TENSORZIP_H
#define TENSORZIP_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    TZ_OK,
    TZ_CORRUPT,    /* The data is damaged, or is not tensorzip's. */
    TZ_UNKNOWN,    /* It has a version, dtype, codec or step that this reader does not know. */
    TZ_FRACTAL,    /* It is in the fractal codec. */
    TZ_PLUG_IN,    /* It is in a plug-in's codec. */
    TZ_DELTA,      /* It is stored as changes from a base. */
    TZ_OVER_LIMIT, /* It needs more than `memory_limit`, or more than the output's capacity. */
    TZ_NO_MEMORY   /* malloc failed. */
} tz_status;

const char *tz_status_text(tz_status status);

#define TZ_MAX_AXES 64

typedef struct {
    const char *dtype; /* Such as "<f4". It points into the frame, and no NUL ends it. */
    size_t dtype_size;
    size_t item_size; /* The bytes in an element. */
    size_t ndim;
    size_t shape[TZ_MAX_AXES];
    size_t size; /* The bytes in the tensor. */
} tz_info;

/* Reads a frame's header, and allocates nothing. */
tz_status tz_read_info(const void *frame, size_t frame_size, tz_info *info);

/* Writes the tensor's bytes to `out`, in C order and in the byte order of its dtype. */
tz_status tz_decode(const void *frame, size_t frame_size, void *out, size_t capacity, size_t memory_limit);

typedef struct {
    const char *name; /* UTF-8, in which each lone surrogate is coded by itself. No NUL ends it. */
    size_t name_size;
    const void *frame;
    size_t frame_size;
    int is_transposed; /* The tensor is the frame's, with the order of its axes reversed. */
    tz_status status;  /* TZ_DELTA if the frame does not hold the values themselves, and otherwise TZ_OK. */
} tz_entry;

/* An entry and its pointers last until the visitor returns. Any status but TZ_OK ends the listing. */
typedef tz_status tz_visitor(const tz_entry *entry, void *context);

/* Calls `visit` for each tensor of an archive, in order. Unless it is NULL, `*is_complete` becomes 0 if the archive
 * packs a file whose other tensors only that file's own format can find, and otherwise 1. */
tz_status tz_list(const void *archive, size_t size, size_t memory_limit, tz_visitor *visit, void *context,
                  int *is_complete);

#ifdef __cplusplus
}
#endif
#endif
