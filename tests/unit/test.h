/* What every unit test shares. A test file defines add_tests(); main.c runs them. */
#pragma once

#include <check.h>
#include <quantd/error.h>
#include <stdint.h>
#include <string.h>

void add_tests(TCase *tests);

/* Both expect a `qd_error error` in scope, which the call fills. */
#define ASSERT_OK(call) ck_assert_msg((call) == QD_OK, "%s: %s", #call, error.message)
#define ASSERT_FAILS(call, expected, text)                                                      \
    do {                                                                                        \
        ck_assert_int_eq(call, expected);                                                       \
        ck_assert_msg(strstr(error.message, text), "\"%s\" lacks \"%s\"", error.message, text); \
    } while (0)

/* SplitMix64, so that property tests repeat exactly. */
static inline uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}
