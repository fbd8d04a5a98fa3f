/* What a plan refuses, and the corners that the oracle's random jobs do not reach. */
#include "library/oracle/trial.h"
#include "unit/test.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double one = 1;
static qd_error error;
static qd_plan plan;
static qd_tally tally;

static qd_params per_tensor(int bits, const double *scale) {
    return (qd_params){.storage = qd_storage_integer(true, bits), .count = 1, .scales = {QD_F64, scale}};
}

static qd_code run(qd_job job, const void *input, void *output) {
    tally = (qd_tally){};
    const qd_code code = qd_plan_init(&plan, &job, &error);
    return code != QD_OK ? code : qd_plan_run(&plan, 0, plan.count, input, output, nullptr, &tally, &error);
}

static qd_code plan_for(const qd_params *params, qd_dtype dtype, qd_shape shape) {
    return qd_plan_init(&plan, &(qd_job){.dtype = dtype, .shape = shape, .params = params}, &error);
}

START_TEST(a_scale_must_survive_its_precision) {
    const qd_shape scalar = {};
    const double never[] = {0, -0.0, -1, NAN, INFINITY}, not_in_f32[] = {0x1p-150, 0x1.ffffffp127};
    for (int i = 0; i < 5; i++) {
        const qd_params params = per_tensor(8, &never[i]);
        ASSERT_FAILS(plan_for(&params, QD_F64, scalar), QD_INVALID_ARGUMENT, "finite and above zero");
    }
    for (int i = 0; i < 2; i++) {
        const double nearest_good = nextafter(not_in_f32[i], 1);
        const qd_params params = per_tensor(8, &not_in_f32[i]), good = per_tensor(8, &nearest_good);
        ASSERT_FAILS(plan_for(&params, QD_F16, scalar), QD_INVALID_ARGUMENT, "in f32");
        ASSERT_OK(plan_for(&params, QD_F64, scalar));
        ASSERT_OK(plan_for(&good, QD_F32, scalar));
    }
}

START_TEST(the_first_bad_parameter_is_named) {
    uint16_t scales[300];
    uint8_t zero_points[300] = {[201] = 128, [250] = 255};
    for (int i = 0; i < 300; i++)
        scales[i] = i == 77 || i == 299 ? 0x7c00 : 0x3c00;
    const qd_shape shape = {1, {300}};
    qd_params params = {qd_storage_integer(true, 8), .granularity = QD_PER_AXIS, .count = 300,
                        .scales = {QD_F16, scales}, .zero_points = {QD_U8, zero_points}};
    ASSERT_FAILS(plan_for(&params, QD_F32, shape), QD_INVALID_ARGUMENT, "scales[77] is Infinity");
    params.scales.dtype = QD_BF16;
    ASSERT_FAILS(plan_for(&params, QD_F32, shape), QD_INVALID_ARGUMENT,
                 "zero_points[201] is 128; for i8 it must be from -128 to 127");
    params.zero_points.dtype = QD_I8;
    ASSERT_OK(plan_for(&params, QD_F32, shape));
    params.storage = qd_storage_integer(false, 16);
    ASSERT_FAILS(plan_for(&params, QD_F32, shape), QD_INVALID_ARGUMENT, "zero_points[201] is -128");
    params.storage = qd_storage_of(QD_F8E5M2);
    ASSERT_FAILS(plan_for(&params, QD_F32, shape), QD_INVALID_ARGUMENT, "for f8E5M2 it must be 0");
}

START_TEST(parameters_must_fit_the_shape) {
    const qd_shape shape = {2, {2, 3}};
    qd_params params = per_tensor(8, (const double[]){1, 1, 1, 1});
    params.count = 4;
    ASSERT_FAILS(plan_for(&params, QD_F32, shape), QD_INVALID_ARGUMENT, "give one, or give axis");
    params.granularity = QD_PER_AXIS;
    params.axis = -3;
    ASSERT_FAILS(plan_for(&params, QD_F32, shape), QD_INVALID_ARGUMENT, "from -2 to 1");
    params.axis = -1;
    ASSERT_FAILS(plan_for(&params, QD_F32, shape), QD_INVALID_ARGUMENT, "axis 1 of shape [2, 3] needs 3");
    params.granularity = QD_SUB_CHANNEL;
    params.block_shape = (qd_shape){2, {INT64_MAX, 2}};
    ASSERT_FAILS(plan_for(&params, QD_F32, shape), QD_INVALID_ARGUMENT, "needs 2");
    params.block_shape = (qd_shape){2, {1, 2}};
    ASSERT_OK(plan_for(&params, QD_F32, shape));
    params.scale_shape = (qd_shape){2, {4, 1}};
    ASSERT_FAILS(plan_for(&params, QD_F32, shape), QD_INVALID_ARGUMENT, "it must be [2, 2]");
}

START_TEST(codes_must_suit_their_storage) {
    const int8_t codes[] = {-8, 7, 8};
    float reals[3];
    qd_params params = per_tensor(4, &one);
    params.storage.min = -7;
    qd_job job = {QD_DEQUANTIZE, QD_I8, {1, {2}}, .params = &params};
    ASSERT_OK(run(job, codes, reals));
    ck_assert(reals[0] == -8);
    job.shape.dims[0] = 3;
    ASSERT_FAILS(run(job, codes, reals), QD_INVALID_ARGUMENT, "index 2 is 8; for i4 it must be from -8 to 7");
    job.dtype = QD_F8E5M2;
    ASSERT_FAILS(run(job, codes, reals), QD_INVALID_ARGUMENT, "dtype is f8E5M2, but storage is i4");
    job.dtype = QD_U8;
    params.storage = qd_storage_of(QD_F8E5M2);
    ASSERT_FAILS(run(job, codes, reals), QD_INVALID_ARGUMENT, "dtype is u8, but storage is f8E5M2");
    job.dtype = QD_F32;
    ASSERT_FAILS(run(job, reals, reals), QD_INVALID_ARGUMENT, "can be dequantized");
    ASSERT_FAILS(plan_for(&params, QD_I8, job.shape), QD_INVALID_ARGUMENT, "can be quantized");
}

START_TEST(an_empty_tensor_still_gets_its_scales) {
    const qd_scheme scheme = {qd_storage_integer(true, 8), .granularity = QD_PER_AXIS};
    const qd_job job = {QD_QUANTIZE, QD_F32, {2, {3, 0}}, .scheme = &scheme, .profile = QD_TORCH};
    ASSERT_FAILS(run(job, nullptr, nullptr), QD_INVALID_ARGUMENT, "qd_plan_bind");
    float scales[3];
    int8_t zero_points[3];
    qd_plan_bind(&plan, scales, zero_points);
    ASSERT_OK(qd_plan_run(&plan, 0, 0, nullptr, nullptr, nullptr, &tally, &error));
    for (int i = 0; i < 3; i++)
        ck_assert(scales[i] == 0x1p-23F && zero_points[i] == -128);
}

/* Rows of 7 in blocks of 2, four codes to a byte. */
START_TEST(cuts_are_the_nearest_that_part_nothing) {
    const qd_scheme scheme = {qd_storage_integer(true, 2), .granularity = QD_SUB_CHANNEL, .axis = 1,
                              .block_size = 2};
    const qd_job job = {QD_QUANTIZE, QD_F32, {2, {5, 7}}, .scheme = &scheme, .packed = true};
    ASSERT_OK(qd_plan_init(&plan, &job, &error));
    const int64_t cuts[] = {0, 4, 16, 20, 28, 32, 35};
    for (int i = 0; i < 6; i++)
        for (int64_t index = cuts[i]; index < cuts[i + 1]; index++) {
            ck_assert_int_eq(qd_plan_cut_before(&plan, index), cuts[i]);
            ck_assert_int_eq(qd_plan_cut_after(&plan, index + 1), cuts[i + 1]);
        }
    ASSERT_FAILS(qd_plan_run(&plan, 0, 8, nullptr, nullptr, nullptr, &tally, &error), QD_INVALID_ARGUMENT,
                 "from 0 up to 8");
}

START_TEST(the_ratio_survives_the_ends_of_f64) {
    const double scales[] = {DBL_TRUE_MIN * 4, 0x1p1020};
    for (int i = 0; i < 2; i++) {
        const qd_params params = per_tensor(8, &scales[i]);
        const double values[] = {scales[i] * 2.5, scales[i] * -2.5};
        int8_t codes[2];
        ASSERT_OK(
            run((qd_job){QD_QUANTIZE, QD_F64, {1, {2}}, .params = &params, .measure = true}, values, codes));
        ck_assert_double_eq_tol(qd_tally_sqnr_db(&tally), 10 * log10(25), 1e-12);
    }
    ck_assert(qd_tally_sqnr_db(&(qd_tally){}) == INFINITY);
}

START_TEST(a_range_follows_its_profile) {
    const qd_storage u8 = qd_storage_integer(false, 8);
    const int64_t expected[] = {[QD_ONNX] = 128, [QD_TORCH] = 127, [QD_TFLITE] = 127, [QD_ONNX_1_31] = 128};
    double scale;
    int64_t zero_point;
    qd_range_params(_i, &u8, -1, 1, &scale, &zero_point);
    ck_assert(scale == (float)(2.0 / 255));
    ck_assert_int_eq(zero_point, expected[_i]);
}

static int passes;

static void count_and_split(qd_executor *executor, size_t parts, void (*work)(void *, size_t),
                            void *argument) {
    passes++;
    qd_executor threads = trial_executor(executor->threads);
    threads.split(&threads, parts, work, argument);
}

START_TEST(a_scheme_of_one_band_takes_two_passes_on_threads) {
    constexpr int ROWS = 1 << 20;
    constexpr int COUNT = ROWS * 3;
    constexpr int OUTPUT_OFFSET = COUNT;
    const qd_scheme scheme = {qd_storage_integer(true, 8), .symmetric = true,
                              .granularity = _i ? QD_PER_AXIS : QD_PER_TENSOR, .axis = 1};
    float *values = calloc((size_t)COUNT * 2, sizeof *values), scales[3];
    int8_t zero_points[3];
    ck_assert_ptr_nonnull(values);
    values[3] = 127;
    values[COUNT - 3] = -254;
    qd_executor counter = {count_and_split, 3};
    passes = 0;
    ASSERT_OK(
        qd_plan_init(&plan, &(qd_job){QD_FAKE_QUANTIZE, QD_F32, {2, {ROWS, 3}}, .scheme = &scheme}, &error));
    qd_plan_bind(&plan, scales, zero_points);
    ASSERT_OK(qd_plan_run(&plan, 0, COUNT, values, values + OUTPUT_OFFSET, &counter, &tally, &error));
    ck_assert_int_eq(passes, 2);
    ck_assert(scales[0] == 2 && values[OUTPUT_OFFSET + 3] == 128 &&
              values[OUTPUT_OFFSET + COUNT - 3] == -254);
    values[ROWS + 5] = values[COUNT - 1] = NAN;
    ASSERT_FAILS(qd_plan_run(&plan, 0, COUNT, values, values + OUTPUT_OFFSET, &counter, &tally, &error),
                 QD_INVALID_ARGUMENT, "index 1048581 is NaN");
    free(values);
}

START_TEST(a_search_of_one_mebibyte_is_shared_out) {
    constexpr int COUNT = 1 << 18;
    static float values[COUNT], scales[COUNT / 32];
    static int8_t codes[COUNT], zero_points[COUNT / 32];
    const qd_scheme scheme = {qd_storage_integer(true, 4), .granularity = QD_SUB_CHANNEL,
                              .block_size = _i ? 4096 : 32, .method = QD_MSE};
    qd_executor counter = {count_and_split, 2};
    passes = 0;
    ASSERT_OK(qd_plan_init(&plan, &(qd_job){QD_QUANTIZE, QD_F32, {1, {COUNT}}, .scheme = &scheme}, &error));
    qd_plan_bind(&plan, scales, zero_points);
    ASSERT_OK(qd_plan_run(&plan, 0, COUNT, values, codes, &counter, &tally, &error));
    ck_assert_int_eq(passes, 1);
}

/* tflite rounds a sum with the lowest code to f32, which here carries 1.4995 over to 1.5. */
START_TEST(a_zero_point_far_from_0_is_the_same_in_many_blocks) {
    constexpr int BLOCKS = 64;
    float values[BLOCKS][2], scales[BLOCKS];
    int16_t codes[BLOCKS][2], zero_points[BLOCKS];
    for (int block = 0; block < BLOCKS; block++)
        memcpy(values[block], (float[]){-1.4995F, 1.5005F}, sizeof *values);
    qd_scheme scheme = {qd_storage_integer(true, 16), .granularity = QD_PER_AXIS};
    ASSERT_OK(qd_storage_bound(&scheme.storage, 30000, 30003, &error));
    const qd_job job = {QD_QUANTIZE, QD_F32, {2, {BLOCKS, 2}}, .scheme = &scheme, .profile = QD_TFLITE};
    ASSERT_OK(qd_plan_init(&plan, &job, &error));
    qd_plan_bind(&plan, scales, zero_points);
    ASSERT_OK(qd_plan_run(&plan, 0, plan.count, values, codes, nullptr, &tally, &error));
    ck_assert_int_eq(zero_points[0], 30002);
}

START_TEST(a_scheme_keeps_two_codes) {
    qd_scheme scheme = {qd_storage_integer(true, 4), .symmetric = true};
    ASSERT_OK(qd_storage_bound(&scheme.storage, 0, 1, &error));
    qd_job job = {QD_QUANTIZE, QD_F32, {1, {4}}, .scheme = &scheme, .profile = QD_TFLITE};
    ASSERT_FAILS(qd_plan_init(&plan, &job, &error), QD_INVALID_ARGUMENT, "gives up the lowest code");
    job.profile = QD_TORCH;
    ASSERT_OK(qd_plan_init(&plan, &job, &error));
}

/* A quotient comes nearest to where f32 rounds it onto a tie if its scale ends in about 14 equal bits. */
START_TEST(short_blocks_get_the_code_of_the_true_quotient) {
    constexpr int STEPS = 128;
    constexpr int BLOCKS = 512 * 5 * 3;
    static float values[BLOCKS][STEPS], scales[BLOCKS];
    static uint8_t codes[BLOCKS][STEPS], zero_points[BLOCKS];
    for (int block = 0; block < BLOCKS; block++) {
        const int significand = (1 << 23) + (block / 15 + 1) * (1 << 14) + block % 5 - 2;
        const float scale = ldexpf((float)significand, -30);
        for (int step = 0; step < STEPS - 1; step++) {
            const float tie = scale * ((float)step + 0.5F);
            values[block][step] = nextafterf(tie, tie * (float)(block % 3));
        }
        values[block][STEPS - 1] = scale * STEPS;
    }
    qd_scheme scheme = {qd_storage_integer(false, 8), .granularity = QD_PER_AXIS};
    ASSERT_OK(qd_storage_bound(&scheme.storage, 0, STEPS, &error));
    const qd_job job = {
        QD_QUANTIZE, QD_F32, {2, {BLOCKS, STEPS}}, .scheme = &scheme, .profile = _i ? QD_TFLITE : QD_ONNX};
    ASSERT_OK(qd_plan_init(&plan, &job, &error));
    qd_plan_bind(&plan, scales, zero_points);
    ASSERT_OK(qd_plan_run(&plan, 0, plan.count, values, codes, nullptr, &tally, &error));
    int wrong = 0;
    for (int block = 0; block < BLOCKS; block++)
        for (int step = 0; step < STEPS; step++) {
            const float quotient = values[block][step] / (values[block][STEPS - 1] / STEPS);
            wrong += codes[block][step] != (int)(_i ? roundf(quotient) : rintf(quotient));
        }
    ck_assert_int_eq(wrong, 0);
}

/* From 8 MiB of output on, stores bypass the cache. */
START_TEST(a_large_output_is_that_of_its_halves) {
    const int bits = 4 << _i % 2;
    const int64_t count = (int64_t)(8 << 20) * 8 / bits;
    const qd_scheme scheme = {qd_storage_integer(true, bits), .granularity = QD_SUB_CHANNEL,
                              .block_size = 32};
    float *scales = malloc((size_t)count / 32 * 5);
    uint16_t *values = malloc((size_t)count * 2);
    char *whole = aligned_alloc(64, 8 << 20), *halves = malloc(8 << 20);
    ck_assert(scales && values && whole && halves);
    for (int64_t i = 0; i < count; i++)
        values[i] = (uint16_t)((uint64_t)i * 2654435761U >> 8 & 0xc3ff);
    ASSERT_OK(qd_isa_cap(_i / 2 ? "avx512" : "avx2", &error));
    const qd_job job = {QD_QUANTIZE, QD_F16, {1, {count}}, .scheme = &scheme, .packed = true};
    ASSERT_OK(qd_plan_init(&plan, &job, &error));
    qd_plan_bind(&plan, scales, scales + count / 32);
    ASSERT_OK(qd_plan_run(&plan, 0, count, values, whole, nullptr, &tally, &error));
    for (int64_t half = 0; half < 2; half++)
        ASSERT_OK(qd_plan_run(&plan, half * count / 2, (half + 1) * count / 2, values + half * count / 2,
                              halves + half * (4 << 20), nullptr, &tally, &error));
    ck_assert(memcmp(whole, halves, 8 << 20) == 0);
    free(values);
    free(scales);
    free(whole);
    free(halves);
}

/* Rows are read as streams, and those of an odd width cannot all bypass the cache. */
START_TEST(a_large_output_of_rows_that_share_scales) {
    const int64_t width = _i ? 9001 : 4096, rows = (8 << 20) / width + 1;
    float *values = malloc((size_t)((rows + 1) * width) * sizeof(float)), *scales = values + rows * width;
    int8_t *codes = aligned_alloc(64, (size_t)(rows * width + 63) / 64 * 64);
    ck_assert(values && codes);
    for (int64_t i = 0; i < width; i++)
        scales[i] = (float)(i % 7 + 1);
    for (int64_t i = 0; i < rows * width; i++)
        values[i] = (float)(i % 251 - 125) * scales[i % width];
    const qd_params params = {.storage = qd_storage_integer(true, 8),
                              .granularity = QD_PER_AXIS,
                              .axis = 1,
                              .count = width,
                              .scales = {QD_F32, scales}};
    ASSERT_OK(run((qd_job){QD_QUANTIZE, QD_F32, {2, {rows, width}}, .params = &params}, values, codes));
    int64_t right = 0;
    while (right < rows * width && codes[right] == right % 251 - 125)
        right++;
    ck_assert_int_eq(right, rows * width);
    free(values);
    free(codes);
}

START_TEST(the_instruction_set_can_be_capped) {
    ASSERT_OK(qd_isa_cap("scalar", &error));
    ck_assert_str_eq(qd_isa(), "scalar");
    ASSERT_FAILS(qd_isa_cap("sse2", &error), QD_INVALID_ARGUMENT, "\"sse2\"");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_scale_must_survive_its_precision);
    tcase_add_test(tests, the_first_bad_parameter_is_named);
    tcase_add_test(tests, parameters_must_fit_the_shape);
    tcase_add_test(tests, codes_must_suit_their_storage);
    tcase_add_test(tests, an_empty_tensor_still_gets_its_scales);
    tcase_add_test(tests, cuts_are_the_nearest_that_part_nothing);
    tcase_add_test(tests, the_ratio_survives_the_ends_of_f64);
    tcase_add_loop_test(tests, a_range_follows_its_profile, 0, QD_PROFILE_COUNT);
    tcase_add_loop_test(tests, a_scheme_of_one_band_takes_two_passes_on_threads, 0, 2);
    tcase_add_loop_test(tests, a_search_of_one_mebibyte_is_shared_out, 0, 2);
    tcase_add_test(tests, a_zero_point_far_from_0_is_the_same_in_many_blocks);
    tcase_add_test(tests, a_scheme_keeps_two_codes);
    tcase_add_loop_test(tests, short_blocks_get_the_code_of_the_true_quotient, 0, 2);
    tcase_add_loop_test(tests, a_large_output_is_that_of_its_halves, 0, 4);
    tcase_add_loop_test(tests, a_large_output_of_rows_that_share_scales, 0, 2);
    tcase_add_test(tests, the_instruction_set_can_be_capped);
}
