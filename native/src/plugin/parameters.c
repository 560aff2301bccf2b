/* Checks a lease's parameters, and splits them as its plugin declares. */
#include "plugin/parameters.h"

#include <string.h>

#include "base/quantity.h"
#include "base/verdict.h"

/* Words are a few bytes long, and for those a plain loop is quicker than a call into libc. */
static size_t word_length(const char *word) {
    size_t length = 0;
    while (word[length] && word[length] != ' ')
        length++;
    return length;
}

const char *cudaretry_parameter(const char *input, const char *name) {
    for (const char *at = input; name && at && *at; at += *at == ' ') {
        size_t same = 0;
        while (name[same] && at[same] == name[same])
            same++;
        if (!name[same] && at[same] == '=') return at + same + 1;
        at += word_length(at);
    }
    return NULL;
}

/* Copies the listed parameters that `input` has. Returns how many. */
static size_t gather(const char *const *names, const char *input, char *out) {
    size_t count = 0;
    for (; names && *names; names++) {
        const char *value = cudaretry_parameter(input, *names);
        if (!value) continue;
        size_t name_length = strlen(*names) + 1;
        if (count++) *out++ = ' ';
        out = mempcpy(out, value - name_length, name_length + word_length(value));
    }
    *out = '\0';
    return count;
}

static size_t count_words(const char *input) {
    size_t count = 0;
    for (const char *at = input; *at; at += *at == ' ') {
        count += *at != ' ';
        at += word_length(at);
    }
    return count;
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
    size_t known = gather(spec->key_parameters, input, out->key) +
                   gather(spec->lease_parameters, input, out->lease);
    if (known != count_words(input)) return refuse_names(spec, input);

    const char *workspace = cudaretry_parameter(out->lease, "workspace");
    double bytes = 0;
    if (workspace && !parse_quantity(workspace, word_length(workspace), UNIT_BYTES, &bytes))
        return refuse("%s: bad workspace in '%s': expected %s", spec->name, printable(input).text,
                      unit_example(UNIT_BYTES));
    out->workspace_bytes = (size_t)bytes;
    return CUDARETRY_OK;
}
