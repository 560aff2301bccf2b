/* Checks a lease's parameters, and splits them as its plugin declares. */
#include "plugin/parameters.h"

#include <string.h>

#include "base/quantity.h"
#include "base/verdict.h"

/* Words are a few bytes long, and for those a plain loop is quicker than a call into libc. */
static size_t word_length(const char *start) {
    size_t length = 0;
    while (start[length] && start[length] != ' ')
        length++;
    return length;
}

/* The value, if the word at `at` is "name=value". */
static const char *value_in(const char *at, const char *name) {
    for (; *name; name++, at++)
        if (*at != *name) return NULL;
    return *at == '=' ? at + 1 : NULL;
}

const char *cudaretry_parameter(const char *input, const char *name) {
    for (const char *at = input; name && at && *at; at += *at == ' ') {
        const char *value = value_in(at, name);
        if (value) return value;
        at += word_length(at);
    }
    return NULL;
}

typedef struct word {
    const char *start;
    size_t length;
} word;

/* Returns how many there are. */
static size_t split_words(const char *input, word *words) {
    size_t count = 0;
    for (const char *at = input; *at; at += *at == ' ') {
        size_t length = word_length(at);
        if (length) words[count++] = (word){at, length};
        at += length;
    }
    return count;
}

/* Copies the listed parameters that are among the words. Returns how many. */
static size_t gather(const char *const *names, const word *words, size_t count, char *out) {
    size_t copied = 0;
    for (; names && *names; names++) {
        const word *found = words;
        while (found < words + count && !value_in(found->start, *names))
            found++;
        if (found == words + count) continue;
        if (copied++) *out++ = ' ';
        out = mempcpy(out, found->start, found->length);
    }
    *out = '\0';
    return copied;
}

__attribute__((noinline)) static cudaretry_result refuse_names(const cudaretry_plugin *spec,
                                                               const char *input) {
    char known[512];
    text list = text_in(known, sizeof known);
    const char *const *lists[] = {spec->key_parameters, spec->lease_parameters};
    for (size_t i = 0; i < 2; i++)
        for (const char *const *name = lists[i]; name && *name; name++)
            text_add(&list, "%s%s", list.length ? ", " : "", *name);
    return refuse("%s: unknown, repeated or malformed parameter in '%s'; it takes %s", spec->name,
                  printable(input).text, list.length ? known : "none");
}

cudaretry_result parameters_split(const cudaretry_plugin *spec, const char *input,
                                  parameters *out) {
    out->key[0] = out->lease[0] = '\0';
    out->workspace_bytes = 0;
    if (!input) return CUDARETRY_OK;
    if (strnlen(input, MAX_PARAMETERS_LENGTH + 1) > MAX_PARAMETERS_LENGTH)
        return refuse("%s: the parameters are longer than %d bytes", spec->name,
                      MAX_PARAMETERS_LENGTH);
    word words[(MAX_PARAMETERS_LENGTH + 1) / 2];
    size_t count = split_words(input, words);
    size_t known = gather(spec->key_parameters, words, count, out->key) +
                   gather(spec->lease_parameters, words, count, out->lease);
    if (known != count) return refuse_names(spec, input);

    const char *workspace = cudaretry_parameter(out->lease, "workspace");
    double bytes = 0;
    if (workspace && !parse_quantity(workspace, word_length(workspace), UNIT_BYTES, &bytes))
        return refuse("%s: bad workspace in '%s': expected %s", spec->name, printable(input).text,
                      unit_example(UNIT_BYTES));
    out->workspace_bytes = (size_t)bytes;
    return CUDARETRY_OK;
}
