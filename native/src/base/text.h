/* Bounded text building. Like snprintf, `length` keeps counting past the capacity. */
#pragma once

#include "sizes.h"

typedef struct text {
    char *data;
    size_t capacity, length;
} text;

text text_in(char *buffer, size_t capacity);
__attribute__((format(printf, 2, 3))) void text_add(text *out, const char *format, ...);
/* A JSON string, or null. */
void text_add_json(text *out, const char *value);
/* A JSON string that keeps control characters, as escapes. Only invalid UTF-8 is replaced. */
void text_add_exact_json(text *out, const char *value);

/* Copies foreign text, cut to fit, with control characters and invalid UTF-8 replaced by '?'. */
void copy_printable(char *target, size_t capacity, const char *source);
phrase printable(const char *source);
