/* Builds text within a fixed buffer, and makes foreign text safe to print. */
#include "base/text.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

text text_in(char *buffer, size_t capacity) {
    if (capacity) buffer[0] = '\0';
    return (text){buffer, capacity, 0};
}

void text_add(text *out, const char *format, ...) {
    size_t space_left = out->length < out->capacity ? out->capacity - out->length : 0;
    va_list arguments;
    va_start(arguments, format);
    int added =
        vsnprintf(space_left ? out->data + out->length : NULL, space_left, format, arguments);
    va_end(arguments);
    if (added > 0) out->length += (size_t)added;
}

// NOLINTBEGIN(clang-analyzer-security.ArrayBound): a NUL ends any character early
/* The length of the printable UTF-8 character at `at`, or 0. */
static size_t printable_length(const unsigned char *at) {
    if (*at < 0x80) return *at >= 0x20 && *at != 0x7f;
    if (*at < 0xc2 || *at > 0xf4) return 0;
    size_t length = 2 + (size_t)(*at >= 0xe0) + (size_t)(*at >= 0xf0);
    uint32_t code = *at & (0xffU >> (length + 1));
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (at[i] & 0x3fU);
    }
    static const uint32_t smallest[] = {0, 0, 0xa0, 0x800, 0x10000};
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code >= smallest[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

/* Escapes a control character, or replaces a byte that is not UTF-8. Returns the bytes used. */
static size_t add_escape(text *out, const unsigned char *at) {
    bool is_two_bytes = at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0;
    unsigned code = *at < 0x80 ? *at : 0xfffd;
    text_add(out, "\\u%04x", is_two_bytes ? at[1] : code);
    return is_two_bytes ? 2 : 1;
}

static void add_json_string(text *out, const char *value, bool is_exact) {
    text_add(out, "\"");
    for (const unsigned char *at = (const unsigned char *)value; *at;) {
        size_t length = printable_length(at);
        if (*at == '"' || *at == '\\')
            text_add(out, "\\%c", *at);
        else if (*at == '\n')
            text_add(out, "\\n");
        else if (length)
            text_add(out, "%.*s", (int)length, (const char *)at);
        else if (is_exact)
            length = add_escape(out, at);
        else
            text_add(out, "?");
        at += length ? length : 1;
    }
    text_add(out, "\"");
}

void text_add_json(text *out, const char *value) {
    if (value)
        add_json_string(out, value, false);
    else
        text_add(out, "null");
}

void text_add_exact_json(text *out, const char *value) {
    add_json_string(out, value, true);
}

void copy_printable(char *target, size_t capacity, const char *source) {
    size_t used = 0;
    for (const unsigned char *at = (const unsigned char *)(source ? source : ""); *at;) {
        size_t length = printable_length(at);
        size_t step = length ? length : 1;
        if (used + step >= capacity) break;
        memmove(target + used, length ? at : (const unsigned char *)"?", step);
        used += step;
        at += step;
    }
    target[used] = '\0';
}

// NOLINTEND(clang-analyzer-security.ArrayBound)

phrase printable(const char *source) {
    phrase result;
    copy_printable(result.text, sizeof result.text, source);
    return result;
}
