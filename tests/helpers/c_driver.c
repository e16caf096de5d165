/* Decodes each frame or archive on standard input, for the sanitizers to watch.
 * An input is a size_t and that many bytes. An answer is a status, a size, and that many bytes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorzip.h"

enum { LARGEST_TENSOR = 1 << 22, MEMORY_LIMIT = 1 << 27 };

static tz_status decode(const void *frame, size_t size, void **out, size_t *out_size) {
    tz_info info;
    tz_status status = tz_read_info(frame, size, &info);
    if (status != TZ_OK) return status;
    *out_size = info.size < LARGEST_TENSOR ? info.size : LARGEST_TENSOR;
    *out = malloc(*out_size);
    return tz_decode(frame, size, *out, *out_size, MEMORY_LIMIT);
}

static tz_status visit(const tz_entry *entry, void *context) {
    void *out = NULL;
    tz_status status = decode(entry->frame, entry->frame_size, &out, &(size_t){0});
    free(out);
    (void)context;
    return status;
}

int main(void) {
    for (size_t size; fread(&size, sizeof size, 1, stdin);) {
        void *data = malloc(size), *out = NULL;
        if (fread(data, 1, size, stdin) != size) return 1;
        size_t answer[2] = {0};
        if (size >= 4 && !memcmp(data, "\x89TZA", 4)) answer[0] = tz_list(data, size, MEMORY_LIMIT, visit, NULL, NULL);
        else answer[0] = decode(data, size, &out, &answer[1]);
        if (answer[0] != TZ_OK) answer[1] = 0;
        fwrite(answer, sizeof answer, 1, stdout);
        if (answer[1]) fwrite(out, 1, answer[1], stdout);
        fflush(stdout);
        free(data);
        free(out);
    }
    return 0;
}
