/* HDF5's filter 411, in which each stored chunk is one frame. It only decodes.
 *
 * It declares the little that it needs of HDF5's interface, and links to no libhdf5, so one build serves them all.
 * HDF5 frees a filter's buffers with the C library's free. */
#include <stdio.h>
#include <stdlib.h>

#include "../tensorzip.h"

#define EXPORTED __attribute__((visibility("default")))

enum { FILTER_NUMBER = 411, DTYPE_VALUE = 6, H5Z_FLAG_REVERSE = 0x100, H5PL_TYPE_FILTER = 0 };
static const size_t LARGEST_CHUNK = 0xFFFFFFFF, MEMORY_LIMIT = (size_t)1 << 30;

/* H5Z_class2_t */
typedef struct {
    int version, id;
    unsigned encoder_present, decoder_present;
    const char *name;
    void (*can_apply)(void), (*set_local)(void);
    size_t (*filter)(unsigned flags, size_t count, const unsigned *values, size_t size, size_t *room, void **buffer);
} FilterClass;

/* HDF5 takes 0 for a failure, and has no place for its cause. */
static size_t refuse(tz_status status) {
    fprintf(stderr, "tensorzip: %s\n", tz_status_text(status));
    return 0;
}

/* HDF5 would read past the end of a chunk that is too small. The filter's values, where it has that many, end with a
 * dtype such as "<c16" in the four bytes of one value, and then a chunk's shape. */
static int has_the_datasets_size(size_t size, size_t count, const unsigned *values) {
    if (count <= DTYPE_VALUE + 1) return 1;
    unsigned dtype = values[DTYPE_VALUE];
    char digits[] = {(char)(dtype >> 16 & 127), (char)(dtype >> 24 & 127), 0};
    double expected = atoi(digits);
    for (size_t k = DTYPE_VALUE + 1; k < count; k++) expected *= values[k];
    return expected == (double)size;
}

static size_t filter(unsigned flags, size_t count, const unsigned *values, size_t size, size_t *room, void **buffer) {
    if (!(flags & H5Z_FLAG_REVERSE)) return 0;
    tz_info info;
    tz_status status = tz_read_info(*buffer, size, &info);
    if (status != TZ_OK) return refuse(status);
    if (info.size == 0 || info.size > LARGEST_CHUNK || !has_the_datasets_size(info.size, count, values))
        return refuse(TZ_CORRUPT);
    void *chunk = malloc(info.size);
    status = chunk ? tz_decode(*buffer, size, chunk, info.size, MEMORY_LIMIT) : TZ_NO_MEMORY;
    if (status != TZ_OK) {
        free(chunk);
        return refuse(status);
    }
    free(*buffer);
    *buffer = chunk;
    *room = info.size;
    return info.size;
}

EXPORTED int H5PLget_plugin_type(void);
EXPORTED const void *H5PLget_plugin_info(void);

int H5PLget_plugin_type(void) { return H5PL_TYPE_FILTER; }

const void *H5PLget_plugin_info(void) {
    static const FilterClass description = {1, FILTER_NUMBER, 0, 1, "tensorzip", NULL, NULL, filter};
    return &description;
}
