/* Summaries from elsewhere. Those that are accepted can be stored, added up and solved, to a usable scale. */
#include "fuzz/fuzz.h"

#include "calibration/solving.h"

#include <math.h>

static void solve(const qd_summary *summary, const qd_goal *goal, qd_arena *arena) {
    qd_solver solver;
    qd_solution solution;
    qd_error error;
    if (!fuzz_accepts(qd_solver_init(&solver, summary, arena, &error), &error) ||
        !fuzz_accepts(qd_solver_run(&solver, goal, &solution, &error), &error))
        return;
    REQUIRE(qd_params_check(&solution.params, QD_F32, &error) == QD_OK, "%s", error.message);
    REQUIRE(!isnan(solution.sqnr_db) && solution.clipped_fraction >= 0 && solution.clipped_fraction <= 1,
            "%g dB, %g clipped", solution.sqnr_db, solution.clipped_fraction);
    const float reach = QD_MAX(-summary->min, summary->max);
    REQUIRE(-reach <= solution.min && solution.min <= 0 && 0 <= solution.max && solution.max <= reach,
            "%g to %g", solution.min, solution.max);
}

static qd_goal take_goal(fuzz_input *input) {
    qd_goal goal = {.method = (qd_range_method)fuzz_choice(input, QD_RANGE_METHOD_COUNT)};
    const size_t bits = fuzz_choice(input, 33), flags = fuzz_choice(input, 32);
    goal.profile = (qd_profile)fuzz_choice(input, QD_PROFILE_COUNT);
    goal.percentile = 100 - (double)fuzz_choice(input, 256) / 3;
    goal.scheme =
        (qd_scheme){.storage = bits ? qd_storage_integer(flags & 1, (int)bits) : qd_storage_of(QD_F8E4M3FN),
                    .symmetric = flags & 2,
                    .narrow_range = flags & 4,
                    .granularity = flags & 8 ? QD_PER_AXIS : QD_PER_TENSOR,
                    .scale_dtype = flags & 16 ? QD_F16 : QD_F32};
    return goal;
}

/* Five choices make the goal, and the rest is a MergeRequest in binary. */
void fuzz(fuzz_input *input) {
    const qd_goal goal = take_goal(input);
    qd_arena *arena = input->arena;
    qd_error error;
    ProtobufCMessage *message;
    if (!fuzz_accepts(qd_binary_read(&quantd__v1__merge_request__descriptor, input->data, input->size, arena,
                                     &message, &error),
                      &error))
        return;
    const Quantd__V1__MergeRequest *request = (Quantd__V1__MergeRequest *)message;
    qd_summary sum, summary;
    qd_bytes bytes;
    for (size_t index = 0; index < request->n_tensors; index++) {
        if (!fuzz_accepts(qd_summary_read(request->tensors[index], arena, &summary, &error), &error) ||
            (index && !fuzz_accepts(qd_summaries_add(&sum, &summary, arena, &summary, &error), &error)) ||
            !fuzz_accepts(qd_summary_encode(&summary, arena, &bytes, &error), &error) ||
            !fuzz_accepts(qd_summary_decode(bytes, arena, &sum, &error), &error))
            return;
        solve(&sum, &goal, arena);
    }
}
