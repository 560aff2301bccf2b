/* The latest launches on one GPU, and the pages that each named. It calls nothing, so tests can
 * replay a recorded one. Time is counted in launches. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TRACE_LAUNCHES 32768
#define TRACE_USES 262144
/* Launches of one kernel on about the same sizes have one site, and cost about the same. */
#define TRACE_SITES 8192

typedef struct page_use {
    uint32_t page; /* its number */
    float share;   /* of its bytes */
} page_use;

typedef enum page_kind {
    PAGE_IS_LASTING,       /* no tensor has been freed in it, as with weights */
    PAGE_IS_REUSED,        /* large tensors come and go in it */
    PAGE_HAS_SMALL_TENSORS /* they come and go too irregularly to help find a period */
} page_kind;

/* Where shapes change, tensors change their places from step to step, but the weights are still
 * used in the same order. So the lasting pages have a period of their own. */
typedef enum period_kind { OF_ALL_PAGES, OF_LASTING_PAGES, PERIOD_KINDS } period_kind;

typedef struct launch_record {
    /* For each kind of period, a hash of the pages that count for it; 0 if it names none. */
    uint64_t keys[PERIOD_KINDS];
    uint64_t first_use;
    int64_t tensor_bytes; /* that a framework's tensors took at the time; 0 with no reports */
    uint32_t site;
} launch_record;

typedef struct page_history {
    uint64_t serial; /* of the page that has this number */
    uint64_t born, last_use;
    uint64_t burst_began, gaps[2]; /* uses that follow each other closely are one burst */
    page_kind kind;
    uint32_t burst_uses[2]; /* in the latest, and in the one before */
} page_history;

/* Start from all zeros. */
typedef struct trace {
    uint64_t launch_count, use_count;
    /* How many launches back the newest ones were last made, or 0 if they do not repeat. */
    uint64_t periods[PERIOD_KINDS], sought_at[PERIOD_KINDS];
    launch_record launches[TRACE_LAUNCHES];
    page_use uses[TRACE_USES];
    page_history *pages;
    uint32_t page_count;
} trace;

/* Call it before a page's number is used. Returns false if host memory has run out. */
bool trace_note_page(trace *of, uint32_t number, uint64_t serial, page_kind kind);
/* Launches are numbered from 1. Returns the new one's number. */
uint64_t trace_add_launch(trace *of, uint32_t site, size_t tensor_bytes);
/* Adds to the latest launch. */
void trace_add_use(trace *of, page_use use);

static inline const launch_record *trace_launch(const trace *of, uint64_t number) {
    return &of->launches[number % TRACE_LAUNCHES];
}

static inline uint64_t trace_end_of_uses(const trace *of, uint64_t number) {
    return number == of->launch_count ? of->use_count : trace_launch(of, number + 1)->first_use;
}

/* Runs over the uses of a launch. */
// NOLINTBEGIN(bugprone-macro-parentheses): it declares `each`
#define EACH_USE(each, of, number)                                                                 \
    for (const page_use *(each) = NULL, *once = (of)->uses; once; once = NULL)                     \
        for (uint64_t at = trace_launch(of, number)->first_use,                                    \
                      end = trace_end_of_uses(of, number);                                         \
             (each) = &(of)->uses[at % TRACE_USES], at < end; at++)
// NOLINTEND(bugprone-macro-parentheses)

/* Brings `periods` up to date. */
void trace_find_period(trace *of);
