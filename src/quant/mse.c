#include "quant/mse.h"

#include "base/fail.h"
#include "kernels/small_float.h"
#include "quant/blocks.h"
#include "quant/layout.h"

#include <math.h>
#include <string.h>

constexpr int MOST_SUMS = QD_MOST_TRIALS * QD_SUMS_OF_A_TRIAL;
constexpr int MOST_PARTS_OF_A_BATCH = 32;

/* The steps from the middle of the codes to their end, each as long as the last one. */
static float steps_to_the_end(const qd_storage *storage) {
    if (!qd_traits(storage->dtype)->is_float)
        return (float)(storage->max - storage->min) / 2;
    const qd_small_float format = qd_small_float_of(storage->dtype);
    const uint32_t in_an_octave = 1U << format.fraction_bits;
    return (float)(in_an_octave + format.largest % in_an_octave);
}

/* How near two trials' scales must come. A least-squares fit reaches further among few values and few codes.
 */
static float resolution(float values, float steps) {
    const float for_values = values <= 32 ? 0.1F : values <= 512 ? 0.05F : 0.015F;
    return fminf(for_values, fmaxf(0.75F / steps, 0.005F));
}

/* A share p of minmax's scale leaves n values rounding errors of n p p / 12 squared steps, and clips the
 * furthest by h (1 - p) steps, so the best p is not far below the one that balances the two. A step more at
 * either end lets the values fall between the codes in every way. For an 8-bit float, that takes most of an
 * octave. Square roots are the only function here, since every C library rounds them alike. */
qd_schedule qd_mse_schedule(const qd_plan *plan) {
    const qd_storage *storage = &plan->params.storage;
    const bool is_float = qd_traits(storage->dtype)->is_float;
    const float n = (float)qd_layout_block(&plan->layout), h = steps_to_the_end(storage);
    const float balanced = is_float ? 1 : h * h / (h * h + n / 12);
    const float least = fmaxf(balanced * h / (h + 1), 0x1p-10F);
    const float greatest = is_float ? 1.75F : 1 + fmaxf(1 / (h + 1), 0.03F);
    qd_schedule schedule = {
        .symmetric = plan->symmetric,
        .scale_dtype = plan->params.scales.dtype,
        .min = (float)storage->min,
        .max = (float)storage->max,
        .rounds = 1,
        .least = least,
        .ratio = sqrtf(sqrtf(greatest / least)),
        .lean = 1 - balanced,
    };
    float ratio = schedule.ratio;
    for (; ratio > 1 + resolution(n, h); schedule.rounds++)
        ratio = sqrtf(ratio);
    return schedule;
}

typedef struct {
    qd_blocks blocks;
    const qd_arithmetic *how;
    const qd_schedule *schedule;
    int64_t first_scale, end_scale;
    size_t parts;
} job;

typedef struct {
    const job *of;
    int64_t first_scale;
    int count;
    qd_executor *executor;
    qd_chunk *chunk; /* holds the whole batch, or is null if that is too long */
    bool is_judging;
    qd_search search;
    qd_candidate candidates[2]; /* minmax's, and the search's */
} batch;

/* The search is always in f32. */
static const float *singles_of(const qd_blocks *blocks, qd_chunk *chunk, bool are_converted) {
    if (blocks->precision->bytes == sizeof(float))
        return (const float *)chunk->columns;
    if (!are_converted)
        blocks->slab->kernels->f32.read[0](QD_F64, chunk->columns, 0, chunk->rows * QD_COLUMNS,
                                           chunk->scratch);
    return (const float *)chunk->scratch;
}

static int sums_of(const batch *in) {
    return in->is_judging ? 4 : in->search.count * QD_SUMS_OF_A_TRIAL;
}

static void sum_chunk(const batch *in, qd_chunk *chunk, qd_sums *sums) {
    const qd_blocks *blocks = &in->of->blocks;
    if (in->is_judging) {
        blocks->precision->judge(in->of->how, &in->candidates[0], chunk->columns, chunk->rows, sums);
        blocks->precision->judge(in->of->how, &in->candidates[1], chunk->columns, chunk->rows, sums + 2);
    } else {
        blocks->slab->kernels->try_all(in->of->how, &in->search,
                                       singles_of(blocks, chunk, chunk == in->chunk), chunk->rows, sums);
    }
}

typedef double totals[MOST_SUMS][QD_COLUMNS];

static void add_sums(int count, qd_sums *sums, totals into) {
    for (int sum = 0; sum < count; sum++)
        for (int column = 0; column < QD_COLUMNS; column++)
            into[sum][column] += sums[sum][column];
}

static void round_totals(int count, totals from, qd_sums *sums) {
    for (int sum = 0; sum < count; sum++)
        for (int column = 0; column < QD_COLUMNS; column++)
            sums[sum][column] = (float)from[sum][column];
}

/* A pass over a batch that is too long for a chunk. Its parts depend on the layout alone. */
typedef struct {
    const batch *in;
    size_t parts;
    qd_sums (*sums)[MOST_SUMS]; /* for each part */
} pass;

static void sum_part(void *argument, size_t part) {
    const pass *over = argument;
    const batch *in = over->in;
    const qd_blocks *blocks = &in->of->blocks;
    const int64_t chunks = qd_divide_up(blocks->rows, blocks->chunk_rows), parts = (int64_t)over->parts;
    qd_chunk chunk;
    totals all = {};
    for (int64_t index = chunks * (int64_t)part / parts; index < chunks * (int64_t)(part + 1) / parts;
         index++) {
        qd_blocks_read(blocks, in->first_scale, in->count, index * blocks->chunk_rows, &chunk);
        sum_chunk(in, &chunk, over->sums[part]);
        add_sums(sums_of(in), over->sums[part], all);
    }
    round_totals(sums_of(in), all, over->sums[part]);
}

static size_t parts_of_a_batch(const qd_blocks *blocks) {
    return QD_MIN(qd_parts_of(blocks->rows * QD_COLUMNS * (QD_SEARCH_COST / 4)), MOST_PARTS_OF_A_BATCH);
}

/* Kept apart, as are the others with large arrays, so that only the runs that need the stack take it. */
[[gnu::noinline]] static void sum_in_parts(const batch *in, size_t parts, qd_sums *sums) {
    qd_sums of_parts[MOST_PARTS_OF_A_BATCH][MOST_SUMS];
    totals all = {};
    qd_split(in->executor, parts, sum_part, &(pass){in, parts, of_parts});
    for (size_t part = 0; part < parts; part++)
        add_sums(sums_of(in), of_parts[part], all);
    round_totals(sums_of(in), all, sums);
}

static void merge_columns(int count, qd_sums *sums) {
    for (int sum = 0; sum < count; sum++) {
        float quarters[4];
        for (int i = 0; i < 4; i++)
            quarters[i] = (sums[sum][i] + sums[sum][i + 4]) + (sums[sum][i + 8] + sums[sum][i + 12]);
        const float total = (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
        for (int column = 0; column < QD_COLUMNS; column++)
            sums[sum][column] = total;
    }
}

static void sum_batch(const batch *in, qd_sums (*sums)[MOST_SUMS]) {
    const qd_blocks *blocks = &in->of->blocks;
    if (in->chunk)
        sum_chunk(in, in->chunk, *sums);
    else if (parts_of_a_batch(blocks) == 1)
        sum_part(&(pass){in, 1, sums}, 0);
    else
        sum_in_parts(in, parts_of_a_batch(blocks), *sums);
    if (blocks->is_dealt)
        merge_columns(sums_of(in), *sums);
}

/* Minmax's zero point tells a range to half a step, which is enough for a long block. */
static void find_reach(batch *in) {
    const qd_blocks *blocks = &in->of->blocks;
    qd_search *search = &in->search;
    if (in->chunk && !blocks->is_dealt) {
        const float *values = singles_of(blocks, in->chunk, true);
        const qd_span span = {QD_F32,
                              sizeof(float),
                              .input = values,
                              .limit = values + in->chunk->rows * QD_COLUMNS,
                              .rows = in->chunk->rows,
                              .width = QD_COLUMNS,
                              .count = QD_COLUMNS,
                              .block = 1,
                              .fetch = qd_fetch_ahead(values, 0)};
        memset(search->below, 0, sizeof search->below);
        memset(search->above, 0, sizeof search->above);
        blocks->slab->kernels->f32.raise_reach(&span, (qd_reach){search->below, search->above});
        return;
    }
    for (int i = 0; i < QD_COLUMNS; i++) {
        search->below[i] = (search->minmax.zero_points[i] - in->of->schedule->min) * search->minmax.scales[i];
        search->above[i] = (in->of->schedule->max - search->minmax.zero_points[i]) * search->minmax.scales[i];
    }
}

/* Columns past the last block repeat the first one's parameters. */
static void start_from_minmax(batch *in) {
    const qd_slab *slab = in->of->blocks.slab;
    const qd_array scales = slab->plan->params.scales, zero_points = slab->plan->params.zero_points;
    qd_candidate *minmax = &in->candidates[0];
    slab->kernels->read_doubles(scales.dtype, scales.data, in->first_scale, in->count, minmax->scales);
    slab->kernels->read_doubles(zero_points.dtype, zero_points.data, in->first_scale, in->count,
                                minmax->zero_points);
    for (int i = in->count; i < QD_COLUMNS; i++) {
        minmax->scales[i] = minmax->scales[0];
        minmax->zero_points[i] = minmax->zero_points[0];
    }
    for (int i = 0; i < QD_COLUMNS; i++) {
        in->search.minmax.scales[i] = (float)minmax->scales[i];
        in->search.minmax.zero_points[i] = (float)minmax->zero_points[i];
        minmax->weights[i] = in->candidates[1].weights[i] = 1 / in->search.minmax.scales[i];
    }
    if (!in->of->schedule->symmetric)
        find_reach(in);
}

/* By more than the rounding and the underflow of sums in f32 could account for. */
static bool is_lower(float error, float than) {
    return error * (1 + 0x1p-14F) + 0x1p-60F < than;
}

static void store_the_better(batch *in, qd_sums (*sums)[MOST_SUMS]) {
    qd_candidate *kept = &in->candidates[0], *found = &in->candidates[1];
    for (int i = 0; i < QD_COLUMNS; i++) {
        found->scales[i] = in->search.best.scales[i];
        found->zero_points[i] = in->search.best.zero_points[i];
    }
    in->is_judging = true;
    sum_batch(in, sums);
    for (int i = 0; i < QD_COLUMNS; i++) {
        const qd_candidate *better =
            kept + ((int)(in->search.errors[i] < INFINITY) & (int)is_lower((*sums)[2][i], (*sums)[0][i]) &
                    (int)is_lower((*sums)[3][i], (*sums)[1][i]));
        kept->scales[i] = better->scales[i];
        kept->zero_points[i] = better->zero_points[i];
    }
    const qd_slab *slab = in->of->blocks.slab;
    const qd_array scales = slab->plan->params.scales, zero_points = slab->plan->params.zero_points;
    slab->kernels->write_doubles(scales.dtype, (void *)scales.data, in->first_scale, in->count, kept->scales);
    slab->kernels->write_doubles(zero_points.dtype, (void *)zero_points.data, in->first_scale, in->count,
                                 kept->zero_points);
}

static void search_batch(batch *in) {
    const qd_kernels *kernels = in->of->blocks.slab->kernels;
    alignas(64) qd_sums sums[MOST_SUMS];
    start_from_minmax(in);
    in->is_judging = false;
    for (int round = 0; round < in->of->schedule->rounds; round++) {
        kernels->propose(in->of->schedule, round, &in->search);
        sum_batch(in, &sums);
        kernels->keep_best(in->of->schedule, &in->search, sums);
    }
    store_the_better(in, &sums);
}

[[gnu::noinline]] static void search_short_batch(batch *in) {
    qd_chunk chunk;
    qd_blocks_read(&in->of->blocks, in->first_scale, in->count, 0, &chunk);
    singles_of(&in->of->blocks, &chunk, false);
    in->chunk = &chunk;
    search_batch(in);
    in->chunk = nullptr;
}

static int64_t part_start(const job *whole, size_t part) {
    const int64_t unit = whole->blocks.is_dealt ? 1 : QD_COLUMNS,
                  count = whole->end_scale - whole->first_scale;
    const int64_t units = qd_divide_up(count, unit) * (int64_t)part / (int64_t)whole->parts;
    return whole->first_scale + QD_MIN(units * unit, count);
}

static void search_part(void *argument, size_t part) {
    const job *whole = argument;
    const int64_t end = part_start(whole, part + 1);
    batch in;
    in.of = whole;
    in.executor = whole->parts == 1 ? whole->blocks.slab->executor : nullptr;
    in.chunk = nullptr;
    for (in.first_scale = part_start(whole, part); in.first_scale < end; in.first_scale += in.count) {
        in.count = qd_blocks_batch(&whole->blocks, in.first_scale, end);
        if (whole->blocks.rows <= whole->blocks.chunk_rows)
            search_short_batch(&in);
        else
            search_batch(&in);
    }
}

void qd_mse(const qd_slab *slab, const qd_arithmetic *arithmetic, const qd_schedule *schedule, int64_t first,
            int64_t end) {
    const qd_layout *layout = &slab->plan->layout;
    job whole = {qd_blocks_of(slab),           arithmetic, schedule, qd_layout_scale(layout, first),
                 qd_layout_scale(layout, end), 1};
    /* Threads share each batch if that is long enough for them, and otherwise take batches of their own. */
    if (slab->executor && parts_of_a_batch(&whole.blocks) < MOST_PARTS_OF_A_BATCH)
        whole.parts = QD_MIN(qd_parts_of((end - first) * QD_SEARCH_COST),
                             (size_t)(whole.end_scale - whole.first_scale));
    qd_split(slab->executor, whole.parts, search_part, &whole);
}
