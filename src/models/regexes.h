/* A document's regexes, in order, compiled by PCRE2. They are freed with the arena that they were made in.
 * Once sealed, any number of threads may match, each with a qd_matcher of its own. */
#pragma once

#include "models/prefilter.h"

typedef struct {
    size_t count;
    struct qd_regex *compiled;
    const char **patterns;
    qd_prefilter filter;
    struct pcre2_real_match_context_8 *limits;
    size_t bytes; /* that PCRE2 holds outside the arena, machine code included */
} qd_regexes;

qd_code qd_regexes_init(qd_regexes *regexes, size_t capacity, qd_arena *arena, qd_error *error);

/* Keeps the pointer to the pattern. */
qd_code qd_regexes_add(qd_regexes *regexes, const char *pattern, size_t entry, qd_error *error);
qd_code qd_regexes_seal(qd_regexes *regexes, qd_arena *arena, qd_error *error);

/* Start with `qd_matcher matcher = {.arena = arena}`. */
typedef struct {
    qd_arena *arena;
    struct pcre2_real_match_data_8 *data;
} qd_matcher;

/* Sets `*entry` from the first regex that matches the name, or its first `stem` bytes; if none does, leaves
 * it. A match that cannot be finished is an error. */
qd_code qd_regexes_match(const qd_regexes *regexes, qd_matcher *matcher, const char *name, size_t length,
                         size_t stem, size_t *entry, qd_error *error);
