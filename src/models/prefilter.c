#include "models/prefilter.h"

#include <ctype.h>
#include <string.h>

struct qd_filing {
    struct qd_filing *next;
    uint32_t trigram, regex;
};

/* What a step through a pattern finds, if not a literal byte. */
constexpr int OTHER = -1;   /* a class, an anchor, a group: something that ends a run of literals */
constexpr int REPEAT = -2;  /* a quantifier */
constexpr int BRANCH = -3;  /* the `|` or the end that closes an alternative */
constexpr int UNKNOWN = -4; /* syntax that could change what the rest means, such as (?i) or \Q */

static int step_escape(const char **at) {
    const unsigned char escaped = (unsigned char)*(*at)++;
    if (ispunct(escaped))
        return escaped;
    return escaped && strchr("dDwWsSbBAzZ", escaped) ? OTHER : UNKNOWN;
}

static int step_class(const char **at) {
    *at += **at == '^';
    *at += **at == ']';
    for (char next; (next = *(*at)++) != ']';)
        if (!next || next == '[' || (next == '\\' && step_escape(at) == UNKNOWN))
            return UNKNOWN;
    return OTHER;
}

static int step_group(const char **at) {
    for (int depth = 1; depth;) {
        const char *next = (*at)++;
        if (next[-1] == '(' && (*next == '*' || (*next == '?' && !strchr(":=!<>|", next[1]))))
            return UNKNOWN;
        if (!*next || (*next == '\\' && step_escape(at) == UNKNOWN) ||
            (*next == '[' && step_class(at) == UNKNOWN))
            return UNKNOWN;
        depth += (*next == '(') - (*next == ')');
    }
    return OTHER;
}

static int step(const char **at) {
    if (!**at)
        return BRANCH;
    const unsigned char next = (unsigned char)*(*at)++;
    switch (next) {
    case '\\':
        return step_escape(at);
    case '[':
        return step_class(at);
    case '(':
        return step_group(at);
    case '{':
        *at += strspn(*at, "0123456789,");
        return *(*at)++ == '}' ? REPEAT : UNKNOWN;
    case '?':
    case '*':
    case '+':
        return REPEAT;
    case '|':
        return BRANCH;
    default:
        /* A quantifier takes a whole character, so bytes of longer ones are not relied on. */
        return next >= 0x80 || strchr(".^$", next) ? OTHER : next;
    }
}

/* Walks the trigrams that matches must contain, alternative by alternative. */
typedef struct {
    const char *at;
    bool ended;
    int ahead, run;
    uint32_t trigram;
} walk;

static walk walk_start(const char *pattern) {
    return (walk){.at = pattern, .ahead = OTHER};
}

/* Gives the next trigram, or BRANCH, or UNKNOWN. */
static int walk_next(walk *state) {
    for (;;) {
        const int current = state->ahead;
        if (current == UNKNOWN || (current == BRANCH && state->ended)) {
            state->at = nullptr;
            return current;
        }
        state->ended = !*state->at;
        state->ahead = step(&state->at);
        state->run = current >= 0 && state->ahead != REPEAT ? state->run + 1 : 0;
        state->trigram = (state->trigram << 8 | (uint8_t)current) & 0xffffff;
        if (current == BRANCH)
            return BRANCH;
        if (state->run >= 3)
            return (int)state->trigram;
    }
}

static size_t bucket_of(const qd_prefilter *filter, uint32_t trigram) {
    return trigram * 0x9e3779b1U >> filter->shift;
}

static void add_to_set(uint64_t *set, size_t regex) {
    set[regex / 64] |= (uint64_t)1 << regex % 64;
}

static void count_trigrams(const qd_prefilter *filter, const char *pattern, uint32_t *counts) {
    for (walk state = walk_start(pattern); state.at;) {
        const int found = walk_next(&state);
        if (found >= 0)
            counts[bucket_of(filter, (uint32_t)found)]++;
    }
}

static qd_code file_regex(qd_prefilter *filter, const char *pattern, uint32_t regex, const uint32_t *counts,
                          qd_arena *arena, qd_error *error) {
    uint32_t rarest = 0, fewest = UINT32_MAX;
    for (walk state = walk_start(pattern); state.at;) {
        const int found = walk_next(&state);
        if (found >= 0) {
            const uint32_t count = counts[bucket_of(filter, (uint32_t)found)];
            rarest = count < fewest ? (uint32_t)found : rarest;
            fewest = QD_MIN(count, fewest);
        } else if (found == UNKNOWN || fewest == UINT32_MAX) {
            add_to_set(filter->unfiled, regex);
            return QD_OK;
        } else {
            struct qd_filing **bucket = &filter->buckets[bucket_of(filter, rarest)];
            struct qd_filing *filing = qd_alloc(arena, sizeof *filing);
            if (!filing)
                return qd_no_room(arena, error);
            *filing = (struct qd_filing){*bucket, rarest, regex};
            *bucket = filing;
            fewest = UINT32_MAX;
        }
    }
    return QD_OK;
}

qd_code qd_prefilter_init(qd_prefilter *filter, const char *const *patterns, size_t count, qd_arena *arena,
                          qd_error *error) {
    int bits = 1;
    while ((size_t)1 << bits < 32 * count)
        bits++;
    const size_t buckets = (size_t)1 << bits, words = count / 64 + 1;
    *filter = (qd_prefilter){.words = words,
                             .unfiled = QD_NEW(arena, uint64_t, words),
                             .buckets = QD_NEW(arena, struct qd_filing *, buckets),
                             .shift = 32 - bits};
    uint32_t *counts = QD_NEW(arena, uint32_t, buckets);
    if (!filter->unfiled || !filter->buckets || !counts)
        return qd_no_room(arena, error);
    for (size_t regex = 0; regex < count; regex++)
        count_trigrams(filter, patterns[regex], counts);
    for (size_t regex = 0; regex < count; regex++)
        QD_TRY(file_regex(filter, patterns[regex], (uint32_t)regex, counts, arena, error));
    qd_free(arena, counts, buckets * sizeof *counts);
    return QD_OK;
}

void qd_prefilter_select(const qd_prefilter *filter, const char *name, size_t length, uint64_t *candidates) {
    memcpy(candidates, filter->unfiled, filter->words * sizeof *candidates);
    uint32_t trigram = 0;
    for (size_t at = 0; at < length; at++) {
        trigram = (trigram << 8 | (uint8_t)name[at]) & 0xffffff;
        for (const struct qd_filing *filing = filter->buckets[bucket_of(filter, trigram)]; filing;
             filing = filing->next)
            if (filing->trigram == trigram)
                add_to_set(candidates, filing->regex);
    }
}
