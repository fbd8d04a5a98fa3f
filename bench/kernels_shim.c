/* What the benchmarks call by ctypes: a whole job from flat arguments, and a loop that only moves bytes. */
#include <quantd/quantd.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

typedef struct {
    const char *dtype, *output_dtype, *storage, *profile, *scale_dtype;
    const int64_t *shape, *block_shape;
    const void *input;
    void *output, *scales, *zero_points;
    int64_t rank, scale_count, direction, computes_scales, symmetric, measure, method;
} flat_job;

void cap_isa(const char *name);
void run_job(const flat_job *flat, int64_t times);
size_t observe(const float *values, int64_t count, uint8_t *bins);
void move_bytes(const void *input, size_t input_bytes, void *output, size_t output_bytes, size_t streams,
                bool bypass_cache);

static qd_error error;

static void must(qd_code code) {
    if (code != QD_OK) {
        fprintf(stderr, "%s\n", error.message);
        abort();
    }
}

void cap_isa(const char *name) {
    must(qd_isa_cap(name, &error));
}

/* Planning is timed too, with its check of every scale. */
void run_job(const flat_job *flat, int64_t times) {
    qd_params params = {
        .granularity = QD_SUB_CHANNEL, .count = flat->scale_count, .block_shape.rank = (int)flat->rank};
    qd_job job = {.direction = (qd_direction)flat->direction, .packed = true, .measure = flat->measure};
    memcpy(params.block_shape.dims, flat->block_shape, (size_t)flat->rank * sizeof(int64_t));
    must(qd_shape_init(&job.shape, flat->shape, (size_t)flat->rank, &error));
    must(qd_dtype_parse(flat->dtype, &job.dtype, &error));
    must(qd_dtype_parse(flat->output_dtype, &job.output_dtype, &error));
    must(qd_profile_parse(flat->profile, &job.profile, &error));
    must(qd_storage_parse(flat->storage, &params.storage, &error));
    must(qd_dtype_parse(flat->scale_dtype, &params.scales.dtype, &error));
    params.scales.data = flat->scales;
    params.zero_points = (qd_array){params.storage.dtype, flat->zero_points};
    const qd_scheme scheme = {.storage = params.storage,
                              .symmetric = flat->symmetric,
                              .granularity = QD_SUB_CHANNEL,
                              .block_shape = params.block_shape,
                              .scale_dtype = params.scales.dtype,
                              .method = (qd_method)flat->method};
    job.params = flat->computes_scales ? nullptr : &params;
    job.scheme = flat->computes_scales ? &scheme : nullptr;
    qd_plan plan;
    qd_tally tally = {};
    for (; times > 0; times--) {
        must(qd_plan_init(&plan, &job, &error));
        if (flat->computes_scales)
            qd_plan_bind(&plan, flat->scales, flat->zero_points);
        must(qd_plan_run(&plan, 0, plan.count, flat->input, flat->output, nullptr, &tally, &error));
    }
}

/* From nothing to a whole summary. Copies its bins out, and gives their size. */
size_t observe(const float *values, int64_t count, uint8_t *bins) {
    const qd_observation observation = {.dtype = QD_F32, .shape = {1, {count}}};
    size_t bytes;
    must(qd_observer_bytes(&observation, &bytes, &error));
    void *memory = malloc(bytes);
    qd_observer *observer = qd_observer_init(memory, &observation);
    qd_observe(observer, 0, count, values);
    const qd_summary summary = qd_observer_finish(observer);
    memcpy(bins, summary.bins, summary.bins_size);
    free(memory);
    return summary.bins_size;
}

/* As wide as a register: the compiler would keep a wider one on the stack. */
typedef long long lanes __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));

constexpr int LINE = 64;
constexpr int IN_A_LINE = LINE / sizeof(lanes);

static inline void store(lanes *place, lanes value, [[maybe_unused]] bool bypass_cache) {
#ifdef __x86_64__
    if (bypass_cache) {
#if defined __AVX512F__
        _mm512_stream_si512((__m512i *)place, value);
#elif defined __AVX2__
        _mm256_stream_si256((__m256i *)place, value);
#else
        _mm_stream_si128((__m128i *)place, value);
#endif
        return;
    }
#endif
    *place = value;
}

/* Several streams take turns. The processor's own prefetcher then serves best. */
static inline void move_lines(const lanes *input, size_t reads, lanes *output, size_t writes, size_t steps,
                              size_t streams, bool bypass_cache) {
    const size_t ahead = streams > 1 ? 512 : 16384, each = steps / streams, turn = reads < 8 ? 8 / reads : 1;
    for (size_t first = 0; first < each; first += turn)
        for (size_t start = first; start < steps; start += each)
            for (size_t step = start; step < start + turn; step++) {
                lanes sum = {};
                for (size_t line = step * reads; line < (step + 1) * reads; line++) {
                    __builtin_prefetch((const char *)input + line * LINE + ahead);
                    for (size_t i = 0; i < IN_A_LINE; i++)
                        sum ^= input[line * IN_A_LINE + i];
                }
                for (size_t i = 0; i < writes * IN_A_LINE; i++)
                    store(output + step * writes * IN_A_LINE + i, sum, bypass_cache);
            }
}

/* Reads and writes every byte once. The buffers are aligned to 64 bytes and hold whole turns; one is 1, 4, 8
 * or 64 times the other. */
void move_bytes(const void *input, size_t input_bytes, void *output, size_t output_bytes, size_t streams,
                bool bypass_cache) {
    const size_t steps = (input_bytes < output_bytes ? input_bytes : output_bytes) / LINE;
    if (input_bytes == 64 * output_bytes)
        move_lines(input, 64, output, 1, steps, streams, bypass_cache);
    else if (input_bytes == 8 * output_bytes)
        move_lines(input, 8, output, 1, steps, streams, bypass_cache);
    else if (input_bytes == 4 * output_bytes)
        move_lines(input, 4, output, 1, steps, streams, bypass_cache);
    else if (input_bytes == output_bytes)
        move_lines(input, 1, output, 1, steps, streams, bypass_cache);
    else
        move_lines(input, 1, output, 4, steps, streams, bypass_cache);
    __sync_synchronize();
}
