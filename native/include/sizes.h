/* Writes sizes and times for people, for the library, the guard and the Python extension. It is not
 * installed. */
#pragma once

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct phrase {
    char text[96];
} phrase;

/* Gives two decimals if `is_precise`, else one below 100, and never a trailing zero. It uses
 * integers, because the program's locale may write a decimal comma. */
static inline phrase say_amount(double amount, const char *suffix, bool is_precise) {
    uint64_t step = amount < 99.95 ? 10 : 100;
    if (is_precise) step = 1;
    uint64_t hundredths = (uint64_t)(amount * 100 / (double)step + 0.5) * step;
    char decimals[] = {'.', (char)('0' + hundredths / 10 % 10), (char)('0' + hundredths % 10), 0};
    if (hundredths % 10 == 0) decimals[hundredths % 100 ? 2 : 0] = '\0';
    phrase result;
    (void)snprintf(result.text, sizeof result.text, "%" PRIu64 "%s %s", hundredths / 100, decimals,
                   suffix);
    return result;
}

static inline phrase say_size(double bytes, bool is_precise) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t power = 0;
    for (; bytes >= 1024 && units[power][0] != 'E'; power++)
        bytes /= 1024;
    return say_amount(bytes, units[power], is_precise);
}

/* "6 MiB", "1.5 GiB" */
static inline phrase say_bytes(uint64_t bytes) {
    return say_size((double)bytes, false);
}

/* "40 ms", "2.5 s" */
static inline phrase say_seconds(double seconds) {
    return seconds < 1 ? say_amount(seconds * 1000, "ms", false) : say_amount(seconds, "s", false);
}
