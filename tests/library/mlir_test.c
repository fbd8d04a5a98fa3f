/* MLIR's notation through the library. tests/integration/test_mlir.py compares it with mlir-opt. */
#include "unit/test.h"

#include <quantd/mlir.h>
#include <stdlib.h>

constexpr int ROOM = 16;

static qd_error error;
static double scales[ROOM];
static int64_t zero_points[ROOM];

static qd_code parse(const char *text, qd_mlir_type *type) {
    const qd_code code = qd_mlir_parse(text, scales, zero_points, type, &error);
    ck_assert_uint_le((size_t)type->params.count, qd_mlir_scale_bound(text));
    return code;
}

/* Into exactly the promised room, so that a sanitizer sees any more. */
static char *printed(const qd_mlir_type *type) {
    char *text = malloc(qd_mlir_print_bound(&type->params));
    const size_t length = qd_mlir_print(type, text);
    ck_assert(length == strlen(text) && length < qd_mlir_print_bound(&type->params));
    return text;
}

START_TEST(types_are_printed_in_one_form) {
    static const char *const cases[][2] = {
        {" !quant.uniform< ui4 <1:0xF> : bf16 , 3. : 9 > // end",
         "!quant.uniform<u4<1:15>:bf16, 3.000000e+00:9>"},
        {"tensor<?x0x!quant.uniform<si8:f32:0,{0.7,1234567.0:- 3,1.2345678e-5}>>",
         "!quant.uniform<i8:f32:0, {0.69999999999999996,0x4132D68700000000:-3,1.2345677999999999E-5}>"},
        {"!quant.uniform<u8:f32:{1:2,0:4},{{0.7:200,1234567.0}}>",
         "!quant.uniform<u8:f32:{1:2, 0:4}, {{0.699999988:200, 0x4996B438}}>"},
        {"!quant.uniform<u4:f32:{0:1},{1.:-8,1.:-1}>",
         "!quant.uniform<u4:f32:{0:1}, {1.000000e+00:8, 1.000000e+00:15}>"},
        {"!quant.uniform<i1:f32:{},{1.:-1}>", "!quant.uniform<i1:f32:{}, {1.000000e+00:-1}>"},
        {"tensor<?x?x!quant.uniform<i2:f16:{0:9},{{0.3},{65505.0}}>>",
         "!quant.uniform<i2:f16:{0:9}, {{3.000490e-01}, {6.550400e+04}}>"},
    };
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        qd_mlir_type type;
        ASSERT_OK(parse(cases[index][0], &type));
        char *text = printed(&type);
        ck_assert_str_eq(text, cases[index][1]);
        free(text);
    }
}
END_TEST

START_TEST(errors_point_at_the_column) {
    static const char *const cases[][2] = {
        {"", "column 1: expected \"!quant.uniform<\""},
        {"!quant.uniform<i33:f32, 0.5>",
         "column 16: expected a storage type, i1 to i32 or u1 to u32, not \"i33\""},
        {"!quant.uniform<i8<3:3>:f32, 0.5>",
         "column 21: expected the upper bound, a whole number from 4 to 127"},
        {"!quant.uniform<i8:f32, 2>", "column 24: expected a scale above zero with a decimal point"},
        {"!quant.uniform<i8:f16,\n  65505.0>", "line 2, column 3: the scale is 65505"},
        {"!quant.uniform<i8:f32, 0.5:-129>",
         "column 28: expected a zero point, a whole number from -128 to 127, not \"-129\""},
        {"!quant.uniform<i8:f32:{0:1,0:1}, {0.5}>", "column 28: axis 0 is listed twice"},
        {"!quant.uniform<i8:f32:{1:1}, {0.5}>", "column 30: axis 1 has a block size"},
        {"!quant.uniform<i8:f32:{}, {0.5, 0.5}>", "2 scales along axis 0"},
        {"!quant.uniform<i8:f32:{0:1,1:1}, {{1.,2.},{3.}}>", "column 43: this list has a length of 1"},
        {"!quant.uniform<i8:f32:{}, {{{{{{{{{1.}}}}}}}}}>", "column 35: the scales are nested too deep"},
        {"tensor<5x!quant.uniform<i8:f32:{0:2}, {1., 2., 3.}>>",
         "column 8: the block size 2 does not divide"},
    };
    qd_mlir_type type;
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++)
        ASSERT_FAILS(parse(cases[index][0], &type), QD_INVALID_ARGUMENT, cases[index][1]);
}
END_TEST

START_TEST(verify_names_what_mlir_cannot_spell) {
    const qd_params plain = {.storage = qd_storage_of(QD_I8), .count = 1, .scales = {QD_F64, &(double){0.1}}};
    qd_params params = plain;
    ASSERT_OK(qd_mlir_verify(&params, nullptr, &error));
    params.storage = qd_storage_of(QD_F8E5M2);
    ASSERT_FAILS(qd_mlir_verify(&params, nullptr, &error), QD_INVALID_ARGUMENT, "f8E5M2");
    params = plain;
    params.granularity = QD_PER_AXIS;
    params.axis = -1;
    ASSERT_FAILS(qd_mlir_verify(&params, nullptr, &error), QD_INVALID_ARGUMENT, "axis is -1");
    ASSERT_OK(qd_mlir_verify(&params, &(qd_shape){2, {3, 1}}, &error));
    ck_assert_int_eq(params.axis, 1);
    params.granularity = QD_SUB_CHANNEL;
    params.block_shape = (qd_shape){1, {4}};
    ASSERT_FAILS(qd_mlir_verify(&params, nullptr, &error), QD_INVALID_ARGUMENT, "scale_shape is missing");
    ASSERT_FAILS(qd_mlir_verify(&params, &(qd_shape){1, {4}}, &error), QD_INVALID_ARGUMENT,
                 "f32 would make it");
}
END_TEST

START_TEST(all_that_is_printed_reads_back) {
    uint64_t state = 4;
    for (int round = 0; round < 20000; round++) {
        const qd_dtype dtype = (qd_dtype)(QD_F64 + round % 4);
        /* The first rounds take the least scale of each dtype, and the next the greatest. */
        static const uint64_t greatest[] = {0x7fefffffffffffff, 0x7f7fffff, 0x7bff, 0x7f7f};
        const uint64_t bits = round < 4   ? 1
                              : round < 8 ? greatest[round % 4]
                                          : 1 + next_random(&state) % greatest[round % 4];
        qd_mlir_type type = {
            .params = {.storage = qd_storage_of(QD_I32),
                       .expressed = dtype,
                       .granularity = round < 8 || round % 8 < 4 ? QD_SUB_CHANNEL : QD_PER_AXIS,
                       .block_shape = {1, {INT64_MAX}},
                       .scale_shape = {1, {1}},
                       .count = 1,
                       .scales = {dtype, &bits},
                       .zero_points = {QD_I32, &(int32_t){INT32_MIN}}}};
        ASSERT_OK(qd_mlir_verify(&type.params, nullptr, &error));
        const double scale = qd_params_scale(&type.params, 0);
        char *text = printed(&type);
        ASSERT_OK(parse(text, &type));
        ck_assert_msg(scales[0] == scale && zero_points[0] == INT32_MIN, "%a is printed as %s", scale, text);
        free(text);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_test(tests, types_are_printed_in_one_form);
    tcase_add_test(tests, errors_point_at_the_column);
    tcase_add_test(tests, verify_names_what_mlir_cannot_spell);
    tcase_add_test(tests, all_that_is_printed_reads_back);
}
