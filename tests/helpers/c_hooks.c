/* What the tests need of the C reader beyond its header: the parts of the format that it met, and a run by itself. */
#include <stdarg.h>
#include <stdio.h>

#include "format/entropy.h"

void (*on_trace)(const char *part);

void tz_trace(const char *format, ...) {
    char part[80];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(part, sizeof part, format, arguments);
    va_end(arguments);
    if (on_trace) on_trace(part);
}

typedef struct {
    Reader in;
    u8 *symbols;
    size_t n;
} Run;

static void decode_run(Call *call, void *arguments) {
    Run *run = arguments;
    run->in.call = call;
    tz_run(&run->in, read_u8(&run->in), run->symbols, run->n);
}

/* Reads a mode and a run, and gives the bytes that they took, or 0 if they are damaged. */
size_t read_run(const u8 *data, size_t size, u8 *symbols, size_t n) {
    Run run = {{NULL, data, size}, symbols, n};
    return tz_call(decode_run, &run, 0) == TZ_OK ? size - run.in.left : 0;
}
