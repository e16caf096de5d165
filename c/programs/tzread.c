/* Lists an archive, or writes one of its tensors as .npy. */
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "../tensorzip.h"

static const char USAGE[] = "usage: tzread ARCHIVE               list the tensors\n"
                            "       tzread ARCHIVE NAME OUT.npy  write one of them to a new file\n";
static const size_t MEMORY_LIMIT = (size_t)1 << 30;

typedef struct {
    const char *name, *path;
    int is_found;
} Wanted;

static void quit(const char *subject, const char *problem) {
    fprintf(stderr, "tzread: %s: ", subject);
    if (problem) fprintf(stderr, "%s\n", problem);
    else perror(NULL);
    exit(1);
}

/* Control characters are escaped, so that a file cannot command the terminal. */
static void print_text(const char *text, size_t size) {
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)text[i];
        printf(byte < 32 || byte == 127 ? "\\x%02x" : "%c", byte);
    }
}

/* Gives the shape as a Python tuple. */
static const char *shape_text(const tz_info *info, int is_transposed) {
    static char text[22 * TZ_MAX_AXES + 4];
    char *end = text + sprintf(text, "(");
    for (size_t k = 0; k < info->ndim; k++)
        end += sprintf(end, k ? ", %zu" : "%zu", info->shape[is_transposed ? info->ndim - 1 - k : k]);
    strcpy(end, info->ndim == 1 ? ",)" : ")");
    return text;
}

static tz_status print_entry(const tz_entry *entry, void *context) {
    (void)context;
    tz_info info;
    tz_status status = tz_read_info(entry->frame, entry->frame_size, &info);
    if (status != TZ_OK) return status;
    print_text(entry->name, entry->name_size);
    putchar('\t');
    print_text(info.dtype, info.dtype_size);
    printf("\t%s\n", shape_text(&info, entry->is_transposed));
    return TZ_OK;
}

static int is_numpys_own(const tz_info *info) {
    if (info->dtype_size < 3 || info->dtype_size > 32 || !strchr("<>|", info->dtype[0])) return 0;
    return info->dtype[2] >= '0' && info->dtype[2] <= '9' && !memchr(info->dtype, '\'', info->dtype_size);
}

static void write_npy(const char *path, const tz_info *info, int is_transposed, const void *data) {
    char dtype[40], header[2048];
    if (is_numpys_own(info)) {
        sprintf(dtype, "%.*s", (int)info->dtype_size, info->dtype);
    } else {
        sprintf(dtype, "|V%zu", info->item_size);
        fprintf(stderr, "tzread: %s: the elements are written as raw bytes, of dtype %s\n", path, dtype);
    }
    int size = sprintf(header, "{'descr': '%s', 'fortran_order': %s, 'shape': %s}", dtype,
                       is_transposed ? "True" : "False", shape_text(info, is_transposed));
    int padded = (10 + size + 1 + 63) / 64 * 64 - 10;
    FILE *file = fopen(path, "wbx");
    if (!file) quit(path, NULL);
    fprintf(file, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, padded % 256, padded / 256, padded - 1, header);
    if (fwrite(data, 1, info->size, file) != info->size || ferror(file) || fclose(file)) {
        remove(path);
        quit(path, "the file could not be written");
    }
}

static tz_status extract_entry(const tz_entry *entry, void *context) {
    Wanted *wanted = context;
    if (entry->name_size != strlen(wanted->name) || memcmp(entry->name, wanted->name, entry->name_size)) return TZ_OK;
    wanted->is_found = 1;
    tz_info info;
    tz_status status = entry->status != TZ_OK ? entry->status : tz_read_info(entry->frame, entry->frame_size, &info);
    if (status != TZ_OK) return status;
    void *data = malloc(info.size + 1);
    status = data ? tz_decode(entry->frame, entry->frame_size, data, info.size, MEMORY_LIMIT) : TZ_NO_MEMORY;
    if (status == TZ_OK) write_npy(wanted->path, &info, entry->is_transposed, data);
    free(data);
    return status;
}

int main(int count, char **arguments) {
    if ((count != 2 && count != 4) || arguments[1][0] == '-') {
        fputs(USAGE, stderr);
        return 2;
    }
    const char *path = arguments[1];
    struct stat facts;
    int file = open(path, O_RDONLY);
    if (file < 0 || fstat(file, &facts)) quit(path, NULL);
    if (!S_ISREG(facts.st_mode) || facts.st_size == 0) quit(path, "this is not an archive");
    size_t size = (size_t)facts.st_size;
    const void *archive = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (archive == MAP_FAILED) quit(path, NULL);

    Wanted wanted = {count == 4 ? arguments[2] : NULL, count == 4 ? arguments[3] : NULL, 0};
    tz_visitor *visit = wanted.name ? extract_entry : print_entry;
    int is_complete;
    tz_status status = tz_list(archive, size, MEMORY_LIMIT, visit, &wanted, &is_complete);
    if (status != TZ_OK) quit(path, tz_status_text(status));
    if (!is_complete && !wanted.is_found)
        fprintf(stderr, "tzread: %s: a packed file may hold more tensors, which only Python finds\n", path);
    if (wanted.name && !wanted.is_found) quit(wanted.name, "the archive has no tensor of this name");
    if (fflush(stdout)) quit("standard output", NULL);
    return 0;
}
