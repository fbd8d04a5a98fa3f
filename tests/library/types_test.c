#include "library/oracle/oracle.h"
#include "unit/test.h"

#include <math.h>

START_TEST(storage_names_read_back) {
    qd_error error;
    qd_storage storage;
    const char *const good[] = {"i1", "u7", "i32", "u32", "f8E4M3FN", "f8E5M2"};
    for (size_t i = 0; i < sizeof good / sizeof *good; i++) {
        ASSERT_OK(qd_storage_parse(good[i], &storage, &error));
        const qd_label name = qd_storage_text(&storage);
        ck_assert_str_eq(name.text, good[i]);
    }
    const char *const bad[] = {"", "i", "i0", "i08", "i33", "i8 ", "u+8", "f32", "i99999999999999999999"};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        ASSERT_FAILS(qd_storage_parse(bad[i], &storage, &error), QD_INVALID_ARGUMENT, "i1 to i32");
}

START_TEST(bounds_stay_within_the_type) {
    qd_error error;
    qd_storage storage = qd_storage_integer(true, 4), float8 = qd_storage_of(QD_F8E4M3FN);
    ASSERT_FAILS(qd_storage_bound(&storage, -8, 8, &error), QD_INVALID_ARGUMENT, "between -8 and 7");
    ASSERT_FAILS(qd_storage_bound(&storage, 3, 3, &error), QD_INVALID_ARGUMENT, "below storage_max");
    ASSERT_OK(qd_storage_bound(&storage, -7, 7, &error));
    ck_assert_int_eq(qd_storage_type(&storage).min, -8);
    ASSERT_OK(qd_storage_bound(&float8, -448, 448, &error));
    ASSERT_FAILS(qd_storage_bound(&float8, -240, 240, &error), QD_INVALID_ARGUMENT, "must be -448 and 448");
}

START_TEST(shapes_cannot_overflow) {
    qd_error error;
    qd_shape shape;
    const int64_t most = QD_MAX_ELEMENTS;
    ASSERT_FAILS(qd_shape_init(&shape, (int64_t[]){most, most}, 2, &error), QD_INVALID_ARGUMENT, "too many");
    ASSERT_FAILS(qd_shape_init(&shape, (int64_t[]){2, -3}, 2, &error), QD_INVALID_ARGUMENT, "shape[1] is -3");
    ASSERT_FAILS(qd_shape_init(&shape, (int64_t[9]){}, 9, &error), QD_INVALID_ARGUMENT, "rank 9");
    ASSERT_OK(qd_shape_init(&shape, (int64_t[]){most, most, 0}, 3, &error));
    ck_assert_int_eq(qd_shape_count(&shape), 0);
}

/* Every pattern, and the doubles at and on either side of each tie. */
START_TEST(small_floats_round_once) {
    qd_error error;
    const qd_dtype dtype = _i ? QD_BF16 : QD_F16;
    int differences = 0;
    for (uint16_t pattern = 0; isfinite(oracle_get(dtype, &pattern, 0)); pattern++) {
        const double value = oracle_get(dtype, &pattern, 0),
                     next = oracle_get(dtype, &(uint16_t){pattern + 1}, 0);
        const double step =
            isfinite(next) ? next - value : value - oracle_get(dtype, &(uint16_t){pattern - 1}, 0);
        const double tie = value + step / 2,
                     values[] = {value, nextafter(tie, 0), -tie, nextafter(tie, INFINITY)};
        uint16_t rounded[4];
        double back[4];
        differences += qd_convert(QD_F64, values, dtype, rounded, 4, &error) != QD_OK;
        differences += qd_convert(dtype, rounded, QD_F64, back, 4, &error) != QD_OK;
        for (int i = 0; i < 4; i++)
            differences += back[i] != oracle_round(dtype, values[i]);
    }
    ck_assert_int_eq(differences, 0);
}

START_TEST(every_pair_of_dtypes_converts) {
    constexpr int COUNT = 1031;
    static char input[COUNT * 8 + 1], output[COUNT * 8 + 1];
    qd_error error;
    for (qd_dtype from = QD_F64; from <= QD_U64; from++)
        for (qd_dtype to = QD_F64; to <= QD_U64; to++) {
            const int least = qd_traits(from)->is_signed && qd_traits(to)->is_signed ? -2 : 0;
            for (int i = 0; i < COUNT; i++)
                oracle_put(from, input + 1, i, least + i % 7 % (2 - least));
            ASSERT_OK(qd_convert(from, input + 1, to, output + 1, COUNT, &error));
            int differences = 0;
            for (int i = 0; i < COUNT; i++)
                differences += oracle_get(to, output + 1, i) != oracle_get(from, input + 1, i);
            ck_assert_int_eq(differences, 0);
        }
}

START_TEST(a_large_integer_is_rounded_once) {
    qd_error error;
    const int64_t just_past_a_tie = ((int64_t)1 << 60) + ((int64_t)1 << 36) + 1;
    float rounded;
    ASSERT_OK(qd_convert(QD_I64, &just_past_a_tie, QD_F32, &rounded, 1, &error));
    ck_assert(rounded == 0x1.000002p60F);
}

START_TEST(what_a_dtype_cannot_hold_is_named) {
    qd_error error;
    int64_t output[2];
    ASSERT_FAILS(qd_convert(QD_F64, (double[]){1, 128}, QD_I8, output, 2, &error), QD_INVALID_ARGUMENT,
                 "128 at index 1 does not fit i8; it must be a whole number from -128 to 127");
    ASSERT_FAILS(qd_convert(QD_F64, (double[]){0.5}, QD_U4, output, 1, &error), QD_INVALID_ARGUMENT, "0.5");
    ASSERT_FAILS(qd_convert(QD_F32, (float[]){NAN}, QD_I32, output, 1, &error), QD_INVALID_ARGUMENT, "NaN");
    ASSERT_FAILS(qd_convert(QD_F64, (double[]){0x1p63}, QD_I64, output, 1, &error), QD_INVALID_ARGUMENT,
                 "i64");
    ASSERT_FAILS(qd_convert(QD_I8, (int8_t[]){-1}, QD_U64, output, 1, &error), QD_INVALID_ARGUMENT,
                 "to 18446744073709551615");
    ASSERT_FAILS(qd_convert(QD_U8, (uint8_t[]){2}, QD_BOOL, output, 1, &error), QD_INVALID_ARGUMENT,
                 "0 to 1");
    ASSERT_FAILS(qd_convert(QD_F64, (double[]){17}, QD_F8E4M3FN, output, 1, &error), QD_INVALID_ARGUMENT,
                 "17");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, storage_names_read_back);
    tcase_add_test(tests, bounds_stay_within_the_type);
    tcase_add_test(tests, shapes_cannot_overflow);
    tcase_add_loop_test(tests, small_floats_round_once, 0, 2);
    tcase_add_test(tests, every_pair_of_dtypes_converts);
    tcase_add_test(tests, a_large_integer_is_rounded_once);
    tcase_add_test(tests, what_a_dtype_cannot_hold_is_named);
}
