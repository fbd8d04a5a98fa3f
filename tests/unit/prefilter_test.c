#include "base/buffer.h"
#include "models/prefilter.h"
#include "unit/test.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

constexpr int PATTERNS = 128;
constexpr int NAMES = 300;

static const char *random_text(const char *const *pieces, size_t count, size_t most, uint64_t *seed,
                               qd_arena *arena) {
    qd_buffer text = {.arena = arena};
    qd_error error;
    for (size_t left = 1 + next_random(seed) % most; left; left--)
        qd_buffer_text(&text, pieces[next_random(seed) % count]);
    ASSERT_OK(qd_buffer_finish(&text, &error));
    return text.data;
}

static pcre2_code *random_regex(uint64_t *seed, qd_arena *arena, const char **pattern) {
    static const char *const pieces[] = {
        "a",     "b",     "ab",          "aba", "bab", "aab",   "abb",   "bba",   "\\.",   ".",
        "é",     "1",     "?",           "*",   "+",   "{0}",   "{1,2}", "{,2}",  "{",     "}",
        "|",     "(",     ")",           "(?:", "(?!", "(?<=a", "(?i)",  "(?x) ", "(?#",   "[ab]",
        "[^]a]", "[]|(]", "[",           "]",   "\\d", "\\b",   "\\x61", "\\141", "\\Q",   "\\E",
        "\\)",   "\\\\",  "[[:alpha:]]", "^",   "$",   "(a|b)", "#",     "\\|",   "[\\]]", "(*ACCEPT)"};
    for (;;) {
        int failure;
        size_t offset;
        *pattern = random_text(pieces, QD_COUNT(pieces), 6, seed, arena);
        pcre2_code *code =
            pcre2_compile((PCRE2_SPTR)*pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &failure, &offset, nullptr);
        if (code)
            return code;
    }
}

static bool holds(const uint64_t *set, size_t index) {
    return set[index / 64] >> index % 64 & 1;
}

START_TEST(no_regex_that_matches_is_ruled_out) {
    static const char *const letters[] = {"a", "b", "a", "b", "a", "b", "A",
                                          "B", ".", "1", "é", "|", "]", ")"};
    uint64_t seed = (uint64_t)_i, candidates[PATTERNS / 64 + 1];
    qd_arena arena = {};
    qd_error error;
    const char *patterns[PATTERNS];
    pcre2_code *codes[PATTERNS];
    for (size_t index = 0; index < PATTERNS; index++)
        codes[index] = random_regex(&seed, &arena, &patterns[index]);
    qd_prefilter filter;
    ASSERT_OK(qd_prefilter_init(&filter, patterns, PATTERNS, &arena, &error));

    pcre2_match_data *data = pcre2_match_data_create(1, nullptr);
    size_t ruled_out = 0;
    for (int round = 0; round < NAMES; round++) {
        const char *name = random_text(letters, QD_COUNT(letters), 12, &seed, &arena);
        qd_prefilter_select(&filter, name, strlen(name), candidates);
        for (size_t index = 0; index < PATTERNS; index++) {
            if (holds(candidates, index))
                continue;
            ruled_out++;
            if (pcre2_match(codes[index], (PCRE2_SPTR)name, strlen(name), 0, 0, data, nullptr) >= 0)
                ck_abort_msg("%s matches %s", patterns[index], name);
        }
    }
    ck_assert_uint_gt(ruled_out, NAMES);
    pcre2_match_data_free(data);
    for (size_t index = 0; index < PATTERNS; index++)
        pcre2_code_free(codes[index]);
    qd_arena_close(&arena);
}
END_TEST

START_TEST(usual_regexes_are_told_apart) {
    static const char *const patterns[] = {"^model\\.layers\\.17\\.(q|k)_proj",
                                           "^model\\.layers\\.18\\.[a-z_]+$", "norm|lm_head", "\\d+$"};
    qd_arena arena = {};
    qd_error error;
    qd_prefilter filter;
    uint64_t candidates;
    ASSERT_OK(qd_prefilter_init(&filter, patterns, QD_COUNT(patterns), &arena, &error));
    qd_prefilter_select(&filter, "model.layers.18.mlp", 19, &candidates);
    ck_assert_uint_eq(candidates, 0xa);
    qd_prefilter_select(&filter, "lm_head", 7, &candidates);
    ck_assert_uint_eq(candidates, 0xc);
    qd_arena_close(&arena);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, no_regex_that_matches_is_ruled_out, 0, 100);
    tcase_add_test(tests, usual_regexes_are_told_apart);
}
