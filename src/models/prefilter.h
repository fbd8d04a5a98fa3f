/* Tells which of many regexes a name could match, so that the others need not run.
 * A regex is filed under three bytes that every match must contain, the rarest three among all the regexes;
 * one with alternatives is filed once for each. A regex that has no such bytes is a candidate for every name.
 */
#pragma once

#include "base/arena.h"

#include <stdint.h>

typedef struct {
    size_t words;      /* in a set of regexes, which has a bit for each */
    uint64_t *unfiled; /* the set that every name may match */
    struct qd_filing **buckets;
    int shift;
} qd_prefilter;

/* The patterns must be ones that PCRE2 compiles. */
qd_code qd_prefilter_init(qd_prefilter *filter, const char *const *patterns, size_t count, qd_arena *arena,
                          qd_error *error);

/* Fills a set that holds every regex that matches the name, or any part of it. */
void qd_prefilter_select(const qd_prefilter *filter, const char *name, size_t length, uint64_t *candidates);
