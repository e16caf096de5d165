/* Just enough JSON for dtypes and indices. A value is a Reader of exactly its text. */
#ifndef TZ_JSON_H
#define TZ_JSON_H

#include "conventions.h"

/* Checks that the whole text is one value, and gives it. */
Reader tz_json(Reader text);
/* The inside of a list, from which tz_json_next takes items until nothing is left. */
Reader tz_json_items(Reader list);
Reader tz_json_next(Reader *items);
size_t tz_json_count(Reader list);
/* An object's value for a key, which is empty if it has none. */
Reader tz_json_find(Reader object, const char *key);
u64 tz_json_integer(Reader value);
/* Allocates the string's UTF-8. */
Reader tz_json_string(Reader value);

static inline bool text_is(Reader text, const char *wanted) {
    return text.left == strlen(wanted) && !memcmp(text.at, wanted, text.left);
}

#endif
