#include "json.h"

enum { MAX_DEPTH = 1000 };

static bool next_is_among(const Reader *in, const char *characters) {
    return in->left && *in->at && strchr(characters, *in->at);
}

static void skip_spaces(Reader *in) {
    while (next_is_among(in, " \t\r\n")) take(in, 1);
}

static bool accept(Reader *in, char character) {
    skip_spaces(in);
    return in->left && *in->at == character && take(in, 1);
}

/* Numbers and names are only delimited here, and are checked where they are used. */
static Reader read_value(Reader *in, unsigned depth) {
    require(in->call, depth < MAX_DEPTH);
    skip_spaces(in);
    Reader value = *in;
    if (accept(in, '"')) {
        for (unsigned byte; (byte = read_u8(in)) != '"';)
            if (byte == '\\') take(in, 1);
    } else if (accept(in, '[') || accept(in, '{')) {
        char closing = *value.at == '[' ? ']' : '}';
        for (bool is_first = true; !accept(in, closing); is_first = false) {
            require(in->call, is_first || accept(in, ','));
            if (closing == '}') require(in->call, *read_value(in, depth + 1).at == '"' && accept(in, ':'));
            read_value(in, depth + 1);
        }
    } else {
        while (next_is_among(in, "0123456789+-.EINaefilnrstuy")) take(in, 1);
        require(in->call, in->left < value.left);
    }
    value.left -= in->left;
    return value;
}

Reader tz_json(Reader text) {
    Reader value = read_value(&text, 0);
    skip_spaces(&text);
    require_end(&text);
    return value;
}

static Reader inside(Reader value, char opening) {
    require(value.call, accept(&value, opening) && value.left);
    value.left--;
    return value;
}

Reader tz_json_items(Reader list) {
    Reader items = inside(list, '[');
    skip_spaces(&items);
    return items;
}

Reader tz_json_next(Reader *items) {
    Reader item = read_value(items, 0);
    if (!accept(items, ',')) accept(items, ':');
    return item;
}

size_t tz_json_count(Reader list) {
    size_t count = 0;
    for (Reader items = tz_json_items(list); items.left; tz_json_next(&items)) count++;
    return count;
}

Reader tz_json_find(Reader object, const char *key) {
    Reader members = inside(object, '{'), found = {object.call, object.at, 0};
    for (skip_spaces(&members); members.left;) {
        Reader name = inside(tz_json_next(&members), '"'), value = tz_json_next(&members);
        if (text_is(name, key)) found = value;
    }
    return found;
}

u64 tz_json_integer(Reader value) {
    u64 number = 0;
    do {
        unsigned digit = read_u8(&value) - '0';
        require(value.call, digit <= 9 && number <= (UINT64_MAX - digit) / 10);
        number = 10 * number + digit;
    } while (value.left);
    return number;
}

static u32 read_code_unit(Reader *in) {
    u32 unit = 0;
    for (int k = 0; k < 4; k++) {
        require(in->call, next_is_among(in, "0123456789abcdefABCDEF"));
        unsigned digit = read_u8(in);
        unit = 16 * unit + (digit <= '9' ? digit - '0' : (digit | 32) - 'a' + 10);
    }
    return unit;
}

/* Gives the code point of what follows a backslash. */
static u32 read_escape(Reader *in) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (next_is_among(in, letters)) return (u32)meanings[strchr(letters, (int)read_u8(in)) - letters];
    require(in->call, read_u8(in) == 'u');
    u32 first = read_code_unit(in);
    Reader ahead = *in;
    if (first >> 10 != 0xD800 >> 10 || ahead.left < 6 || memcmp(take(&ahead, 2), "\\u", 2)) return first;
    u32 second = read_code_unit(&ahead);
    if (second >> 10 != 0xDC00 >> 10) return first;
    *in = ahead;
    return 0x10000 + ((first & 1023) << 10) + (second & 1023);
}

Reader tz_json_string(Reader value) {
    static const u8 lead_bytes[] = {0, 0xC0, 0xE0, 0xF0};
    Reader in = inside(value, '"');
    u8 *text = tz_allocate(in.call, in.left, 1);
    size_t size = 0;
    while (in.left) {
        u32 point = read_u8(&in);
        int more = 0;
        if (point == '\\') {
            point = read_escape(&in);
            more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        }
        text[size++] = (u8)(lead_bytes[more] | point >> 6 * more);
        while (more--) text[size++] = (u8)(0x80 | (point >> 6 * more & 63));
    }
    return (Reader){in.call, text, size};
}
