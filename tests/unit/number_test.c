/* The number conversions against the C library's. */
#include "formats/number.h"
#include "unit/test.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void check_read(const char *text) {
    const char *end = text + strlen(text);
    double value = 0;
    const double expected = strtod(text, nullptr);
    if (qd_double_read(text, end, &value) != end || value != expected ||
        !signbit(value) != !signbit(expected))
        ck_abort_msg("%s is read as %a, not %a", text, value, expected);
}

static int significant_digits(const char *text) {
    int count = 0, zeros = 0;
    for (text += strspn(text, "-0."); *text && *text != 'e'; text++) {
        count += *text != '.';
        zeros = *text == '0' ? zeros + 1 : *text == '.' ? zeros : 0;
    }
    return count - zeros;
}

static void check_write(double value, bool is_float) {
    char text[QD_NUMBER_ROOM], shorter[64];
    *(is_float ? qd_float_write(text, (float)value) : qd_double_write(text, value)) = '\0';
    check_read(text);
    const int digits = significant_digits(text);
    snprintf(shorter, sizeof shorter, "%.*e", digits > 1 ? digits - 2 : 0, value);
    const double back = strtod(text, nullptr), other = strtod(shorter, nullptr);
    if ((is_float ? (float)back : back) != value || !strpbrk(text, ".e") ||
        (digits > 1 && (is_float ? (float)other : other) == value))
        ck_abort_msg("%a is written as %s", value, text);
}

START_TEST(reals_get_the_fewest_digits_that_read_back) {
    uint64_t state = 1;
    for (int round = 0; round < 100000; round++) {
        const union {
            uint64_t bits;
            double wide;
            float narrow;
        } random = {next_random(&state)};
        if (isfinite(random.wide))
            check_write(random.wide, false);
        if (isfinite(random.narrow)) {
            check_write(random.narrow, true);
            check_write(random.narrow, false);
        }
    }
    for (int power = -1074; power < 1024; power++) {
        check_write(ldexp(1, power), false);
        if (power >= -149 && power < 128)
            check_write(ldexp(1, power), true);
    }
}
END_TEST

START_TEST(reals_are_spelled_as_people_expect) {
    static const struct {
        double value;
        const char *text;
    } cases[] = {{0, "0.0"},         {-0.0, "-0.0"}, {1, "1.0"},
                 {1200, "1200.0"},   {0.1, "0.1"},   {-12.375, "-12.375"},
                 {0.0001, "0.0001"}, {1e-5, "1e-5"}, {1e15, "1000000000000000.0"},
                 {1.5e16, "1.5e16"}, {1e23, "1e23"}, {DBL_MAX, "1.7976931348623157e308"},
                 {5e-324, "5e-324"}};
    char text[QD_NUMBER_ROOM];
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        *qd_double_write(text, cases[index].value) = '\0';
        ck_assert_str_eq(text, cases[index].text);
    }
    *qd_float_write(text, 7.038531e-26F) = '\0';
    ck_assert((float)strtod(text, nullptr) == 7.038531e-26F);
    *qd_float_write(text, FLT_MAX) = '\0';
    ck_assert(strtod(text, nullptr) <= FLT_MAX);
}
END_TEST

START_TEST(reading_rounds_correctly) {
    uint64_t state = 2;
    char text[1200];
    for (int round = 0; round < 200000; round++) {
        const uint64_t whole = next_random(&state) >> next_random(&state) % 64;
        const uint64_t fraction = next_random(&state) >> next_random(&state) % 64;
        snprintf(text, sizeof text, "%" PRIu64 ".%0*" PRIu64 "e%d", round % 2 ? whole : whole % 2, round % 23,
                 fraction, (int)(next_random(&state) % 700) - 350);
        check_read(text);
        snprintf(text, sizeof text, "-%" PRIu64, whole);
        check_read(text);
    }
    /* A tie, and one that only a far digit breaks. */
    snprintf(text, sizeof text, "9007199254740993.%01000d", 0);
    check_read(text);
    snprintf(text, sizeof text, "9007199254740993.%01000d", 1);
    check_read(text);
    check_read("0.000000000000000000000000");
    check_read("1e99999999999999999999999");
    check_read("1.7976931348623159e308");
}
END_TEST

START_TEST(integers_are_exact) {
    static const char *const refused[] = {"",
                                          "-",
                                          "01",
                                          "+1",
                                          ".5",
                                          "1.",
                                          "1e",
                                          "1.5",
                                          "1e-1",
                                          "1e19",
                                          "9223372036854775808",
                                          "18446744073709551617",
                                          "1.00000000000000000000001"};
    int64_t value;
    for (size_t index = 0; index < sizeof refused / sizeof *refused; index++)
        ck_assert_ptr_null(qd_integer_read(refused[index], strchr(refused[index], '\0'), &value));
    static const char *const thousands[] = {"1000",     "1e3",    "1000.0",
                                            "10000E-1", "0.1e+4", "1000.000000000000000000000"};
    for (size_t index = 0; index < sizeof thousands / sizeof *thousands; index++) {
        ck_assert_ptr_nonnull(qd_integer_read(thousands[index], strchr(thousands[index], '\0'), &value));
        ck_assert_int_eq(value, 1000);
    }
    uint64_t state = 3;
    for (int round = 0; round < 10000; round++) {
        const int64_t number = round ? (int64_t)next_random(&state) >> round % 64 : INT64_MIN;
        char text[QD_NUMBER_ROOM], expected[QD_NUMBER_ROOM];
        char *end = qd_integer_write(text, number);
        *end = '\0';
        snprintf(expected, sizeof expected, "%" PRId64, number);
        if (strcmp(text, expected) != 0 || qd_integer_read(text, end, &value) != end || value != number)
            ck_abort_msg("%s is written as %s", expected, text);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, reals_get_the_fewest_digits_that_read_back);
    tcase_add_test(tests, reals_are_spelled_as_people_expect);
    tcase_add_test(tests, reading_rounds_correctly);
    tcase_add_test(tests, integers_are_exact);
}
