#include "models/regexes.h"

#include "models/limits.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

constexpr int MATCH_HEAP_KIB = 8192; /* for the interpreter */

struct qd_regex {
    pcre2_code *code;
    size_t entry;
    bool is_direct; /* it has machine code, and no leading (*OPTION), which only pcre2_match heeds */
};

static void free_regexes(void *object) {
    const qd_regexes *regexes = object;
    for (size_t index = 0; index < regexes->count; index++)
        pcre2_code_free(regexes->compiled[index].code);
    pcre2_match_context_free(regexes->limits);
}

qd_code qd_regexes_init(qd_regexes *regexes, size_t capacity, qd_arena *arena, qd_error *error) {
    if (capacity > QD_MAX_REGEXES)
        return qd_fail(error, QD_TOO_LARGE, "the document has %zu regexes; the most is %d", capacity,
                       QD_MAX_REGEXES);
    *regexes = (qd_regexes){.compiled = QD_NEW(arena, struct qd_regex, capacity),
                            .patterns = QD_NEW(arena, const char *, capacity),
                            .limits = pcre2_match_context_create(nullptr)};
    if (!qd_arena_defer(arena, free_regexes, regexes) || !regexes->compiled || !regexes->patterns ||
        !regexes->limits)
        return qd_no_room(arena, error);
    pcre2_set_match_limit(regexes->limits, QD_MAX_MATCH_STEPS);
    pcre2_set_heap_limit(regexes->limits, MATCH_HEAP_KIB);
    return QD_OK;
}

typedef struct {
    char text[256];
} reason;

static reason reason_for(int failure) {
    reason result;
    pcre2_get_error_message(failure, (PCRE2_UCHAR *)result.text, sizeof result.text);
    return result;
}

qd_code qd_regexes_add(qd_regexes *regexes, const char *pattern, size_t entry, qd_error *error) {
    const size_t length = strlen(pattern);
    if (length > QD_MAX_REGEX)
        return qd_invalid(error, "name_regex has %zu bytes; the most is %d", length, QD_MAX_REGEX);
    int failure;
    size_t offset, size = 0, machine_size = 0;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, length, PCRE2_UTF | PCRE2_NEVER_BACKSLASH_C,
                                     &failure, &offset, nullptr);
    if (!code && failure == PCRE2_ERROR_HEAP_FAILED)
        return qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory for a regex");
    if (!code)
        return qd_invalid(error, "name_regex is not valid at offset %zu: %s", offset,
                          reason_for(failure).text);
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    pcre2_pattern_info(code, PCRE2_INFO_SIZE, &size);
    pcre2_pattern_info(code, PCRE2_INFO_JITSIZE, &machine_size);
    regexes->patterns[regexes->count] = pattern;
    regexes->compiled[regexes->count++] =
        (struct qd_regex){code, entry, machine_size > 0 && strncmp(pattern, "(*", 2) != 0};
    regexes->bytes += size + machine_size;
    if (regexes->bytes > QD_MAX_MODEL_BYTES)
        return qd_fail(error, QD_TOO_LARGE, "the regexes need more than %d MiB", QD_MAX_MODEL_BYTES >> 20);
    return QD_OK;
}

qd_code qd_regexes_seal(qd_regexes *regexes, qd_arena *arena, qd_error *error) {
    return qd_prefilter_init(&regexes->filter, regexes->patterns, regexes->count, arena, error);
}

static void free_match_data(void *data) {
    pcre2_match_data_free(data);
}

static qd_code prepare(qd_matcher *matcher, qd_error *error) {
    if (matcher->data)
        return QD_OK;
    pcre2_match_data *data = pcre2_match_data_create(1, nullptr);
    if (!data || !qd_arena_defer(matcher->arena, free_match_data, data))
        return qd_no_room(matcher->arena, error);
    matcher->data = data;
    return QD_OK;
}

/* Names are UTF-8 already: every reader of messages and tensor files sees to that. */
static int match(const qd_regexes *regexes, const struct qd_regex *regex, const qd_matcher *matcher,
                 const char *name, size_t length) {
    const int result = (regex->is_direct ? pcre2_jit_match : pcre2_match)(
        regex->code, (PCRE2_SPTR)name, length, 0, 0, matcher->data, regexes->limits);
    /* Machine code has 32 KiB of stack, which a repeated group uses up on a long name. */
    if (result != PCRE2_ERROR_JIT_STACKLIMIT)
        return result;
    return pcre2_match(regex->code, (PCRE2_SPTR)name, length, 0, PCRE2_NO_JIT, matcher->data,
                       regexes->limits);
}

qd_code qd_regexes_match(const qd_regexes *regexes, qd_matcher *matcher, const char *name, size_t length,
                         size_t stem, size_t *entry, qd_error *error) {
    if (!regexes->count)
        return QD_OK;
    QD_TRY(prepare(matcher, error));
    uint64_t candidates[QD_MAX_REGEXES / 64 + 1];
    qd_prefilter_select(&regexes->filter, name, length, candidates);
    for (size_t word = 0; word < regexes->filter.words; word++) {
        for (uint64_t bits = candidates[word]; bits; bits &= bits - 1) {
            const size_t index = word * 64 + (size_t)__builtin_ctzll(bits);
            const struct qd_regex *regex = &regexes->compiled[index];
            QD_TRY(qd_arena_proceed(matcher->arena, error));
            int result = match(regexes, regex, matcher, name, length);
            if (result == PCRE2_ERROR_NOMATCH && stem < length)
                result = match(regexes, regex, matcher, name, stem);
            if (result >= 0) {
                *entry = regex->entry;
                return QD_OK;
            }
            if (result == PCRE2_ERROR_NOMEMORY)
                return qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory to match a regex");
            if (result != PCRE2_ERROR_NOMATCH)
                return qd_fail(
                    error, QD_FAILED_PRECONDITION,
                    "the name_regex of entries[%zu], \"%.256s\", could not finish on \"%.256s\": %s; "
                    "write it so that it backtracks less",
                    regex->entry, regexes->patterns[index], name, reason_for(result).text);
        }
    }
    return QD_OK;
}
