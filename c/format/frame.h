/* What the codecs and the steps offer one another. Each fills the words that it is given. */
#ifndef TZ_FRAME_H
#define TZ_FRAME_H

#include "conventions.h"

typedef enum { NOT_A_FLOAT, FLOAT16, BFLOAT16, FLOAT32, FLOAT64 } FloatType;

typedef struct {
    size_t item_size;
    unsigned word_size;
    bool is_big_endian;
    char kind; /* NumPy's letter, or 0 for a record or a type of ml_dtypes. */
    FloatType float_type;
} Dtype;

/* The part of a tensor that one chunk holds. */
typedef struct {
    Dtype dtype;
    size_t ndim;
    size_t shape[TZ_MAX_AXES];
    Words words;
} Box;

Dtype tz_dtype(Reader text);

/* Codecs */
void tz_stored(Reader *in, Words x);
void tz_zlib(Reader *in, Words x);
void tz_zstd(Reader *in, Words x);
void tz_planes(Reader *in, Words x);
void tz_exponents(Reader *in, Words x);
void tz_tree(Reader *in, Words x);
void tz_bounded(Reader *in, const Box *box);
void tz_tflite_micro(unsigned codec, Reader ancillary, Reader *in, const Box *box);

/* Steps without children */
void tz_blocks(Reader *in, Words x);
void tz_linear(Reader *in, Words x);
void tz_wavefront(Reader *in, Words x);
void tz_screen(Reader *in, Words x);

#endif
