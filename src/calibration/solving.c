#include "calibration/solving.h"

#include "formats/message.h"
#include "formats/params.h"
#include "models/compiled.h"
#include "quant/solve.h"

#define USUAL_PERCENTILE 99.99

static qd_code read_scheme(const Quantd__V1__Scheme *message, qd_goal *goal, qd_error *error) {
    goal->method = QD_RANGE_MINMAX;
    if (*message->method)
        QD_TRY(qd_range_method_parse(message->method, &goal->method, error));
    if (message->percentile != 0 && !qd_takes_percentile(goal->method))
        return qd_invalid(error, "percentile is given, but method is %s; it must be percentile or magnitude",
                          qd_range_method_name(goal->method));
    goal->percentile = message->percentile != 0 ? message->percentile : USUAL_PERCENTILE;
    Quantd__V1__Scheme rest = *message;
    rest.method = "";
    rest.percentile = 0;
    QD_TRY(qd_read_scheme(&rest, &goal->scheme, error));
    return qd_goal_check(goal, error);
}

qd_code qd_read_goal(const Quantd__V1__Scheme *scheme, const char *profile, qd_goal *goal, qd_error *error) {
    static const Quantd__V1__Scheme usual = QUANTD__V1__SCHEME__INIT;
    QD_TRY_IN(read_scheme(scheme ? scheme : &usual, goal, error), error, "scheme");
    return qd_read_profile(profile, &goal->profile, error);
}

qd_code qd_solver_init(qd_solver *solver, const qd_summary *summary, qd_arena *arena, qd_error *error) {
    const size_t count = (size_t)QD_MAX(summary->channels.count, 1);
    solver->distribution_bytes = qd_distribution_bytes(summary);
    void *memory = qd_alloc(arena, solver->distribution_bytes);
    solver->scales = qd_alloc(arena, count * sizeof *solver->scales);
    solver->zero_points = qd_alloc(arena, count * sizeof *solver->zero_points);
    if (!memory || !solver->scales || !solver->zero_points)
        return qd_no_room(arena, error);
    solver->distribution = qd_distribution_init(memory, summary);
    return QD_OK;
}

qd_code qd_solver_run(const qd_solver *solver, const qd_goal *goal, qd_solution *solution, qd_error *error) {
    return qd_distribution_solve(solver->distribution, goal, solver->scales, solver->zero_points, solution,
                                 error);
}

void qd_solver_release(qd_solver *solver, qd_arena *arena) {
    qd_free(arena, solver->distribution, solver->distribution_bytes);
    solver->distribution = nullptr;
}

typedef struct {
    const qd_goal *goal;
    qd_buffer tensors;
    qd_faults unsolved;
} solving;

static Quantd__V1__Params *copy_params(qd_params params, qd_arena *arena) {
    const size_t bytes = (size_t)params.count * sizeof(double);
    params.scales.data = qd_strndup(arena, params.scales.data, bytes);
    params.zero_points.data = qd_strndup(arena, params.zero_points.data, bytes);
    return params.scales.data && params.zero_points.data ? qd_params_message(&params, arena) : nullptr;
}

/* A tensor that cannot be solved has no result, and its error says why. */
static qd_code solve_tensor(const void *argument, qd_visit *visit) {
    const solving *state = argument;
    qd_solver solver;
    qd_solution *solution = QD_NEW(&visit->scratch, qd_solution, 1);
    if (!solution)
        return qd_no_room(&visit->scratch, &visit->error);
    QD_TRY(qd_solver_init(&solver, &visit->summary, &visit->scratch, &visit->error));
    if (qd_solver_run(&solver, state->goal, solution, &visit->error) == QD_OK)
        visit->result = solution;
    qd_solver_release(&solver, &visit->scratch);
    return QD_OK;
}

static qd_code keep_solution(void *argument, qd_visit *visit) {
    solving *state = argument;
    qd_arena *arena = state->tensors.arena;
    const qd_solution *solution = visit->result;
    if (!solution) {
        qd_buffer_printf(qd_faults_add(&state->unsolved), "tensor \"%.256s\": %s", visit->name,
                         visit->error.message);
        return QD_OK;
    }
    Quantd__V1__SolvedTensor *tensor = qd_message_new(&quantd__v1__solved_tensor__descriptor, arena);
    Quantd__V1__Params *params = copy_params(solution->params, arena);
    if (!tensor || !params)
        return qd_no_room(arena, &visit->error);
    tensor->name = visit->name;
    tensor->params = params;
    tensor->sqnr_db = solution->sqnr_db;
    tensor->clipped_fraction = solution->clipped_fraction;
    tensor->min = solution->min;
    tensor->max = solution->max;
    tensor->nonfinite = visit->summary.nonfinite;
    tensor->ignored = visit->summary.ignored;
    qd_buffer_add(&state->tensors, (void *)&tensor, sizeof(void *));
    return QD_OK;
}

qd_code qd_solve_selection(const qd_reading *reading, const qd_goal *goal, qd_arena *arena,
                           Quantd__V1__SolveResponse *reply, qd_error *error) {
    solving state = {goal, {.arena = arena}, {.lines.arena = arena}};
    QD_TRY(qd_summaries_visit(reading, &(qd_visitor){solve_tensor, keep_solution, &state}, arena, error));
    const size_t unsolved = state.unsolved.count;
    QD_TRY(qd_faults_finish(&state.unsolved, QD_FAILED_PRECONDITION, error,
                            "%zu tensor%s cannot be solved; name only those that can", unsolved,
                            unsolved == 1 ? "" : "s"));
    QD_TRY(qd_buffer_finish(&state.tensors, error));
    reply->tensors = (Quantd__V1__SolvedTensor **)state.tensors.data;
    reply->n_tensors = state.tensors.size / sizeof(void *);
    reply->profile = (char *)qd_profile_name(goal->profile);
    return QD_OK;
}

/* Writes the entry as a QuantizationInfo has it, and tells whether there was room. */
static bool write_affine(const Quantd__V1__Params *params, int bits, qd_arena *arena,
                         Quantd__V1__Entry *entry) {
    const size_t count = entry->n_params = params->n_scales;
    entry->meta = qd_message_new(&mlir__quant__quantization_info__metadata__descriptor, arena);
    entry->params =
        qd_messages_new(&mlir__quant__quantization_info__per_axis_params__descriptor, count, arena);
    Mlir__Quant__QuantizationInfo__AffineParams **affine =
        qd_messages_new(&mlir__quant__quantization_info__affine_params__descriptor, count, arena);
    if (!entry->meta || !entry->params || !affine)
        return false;
    entry->meta->num_bits = bits;
    entry->meta->quantize_axis = params->has_axis_case ? params->axis : 0;
    entry->meta->range_min = (int32_t)params->storage_min;
    entry->meta->range_max = (int32_t)params->storage_max;
    for (size_t index = 0; index < count; index++) {
        affine[index]->scale = (float)params->scales[index];
        affine[index]->zero_point = (int32_t)params->zero_points[index];
        entry->params[index]->params_oneof_case =
            MLIR__QUANT__QUANTIZATION_INFO__PER_AXIS_PARAMS__PARAMS_ONEOF_AFFINE_PARAMS;
        entry->params[index]->affine_params = affine[index];
    }
    return true;
}

/* The expressed type is left open, as it is in the other form, since the tensor's own may not be f32. */
static bool write_exact(const Quantd__V1__Params *params, qd_arena *arena, Quantd__V1__Entry *entry) {
    entry->exact = qd_alloc(arena, sizeof *entry->exact);
    if (!entry->exact)
        return false;
    *entry->exact = *params;
    entry->exact->expressed = "";
    return true;
}

qd_code qd_solved_document(const Quantd__V1__SolveResponse *solved, const qd_goal *goal, qd_arena *arena,
                           Quantd__V1__Model *document, qd_error *error) {
    const qd_storage *storage = &goal->scheme.storage;
    const bool fits_affine = !qd_traits(storage->dtype)->is_float && storage->max <= INT32_MAX &&
                             goal->scheme.scale_dtype != QD_F64;
    quantd__v1__model__init(document);
    document->profile = solved->profile;
    document->n_entries = solved->n_tensors;
    document->entries = qd_messages_new(&quantd__v1__entry__descriptor, solved->n_tensors, arena);
    if (!document->entries)
        return qd_no_room(arena, error);
    for (size_t index = 0; index < solved->n_tensors; index++) {
        const Quantd__V1__SolvedTensor *tensor = solved->tensors[index];
        Quantd__V1__Entry *entry = document->entries[index];
        entry->name_oneof_case = QUANTD__V1__ENTRY__NAME_ONEOF_NAME;
        entry->name = tensor->name;
        if (!(fits_affine ? write_affine(tensor->params, storage->bits, arena, entry)
                          : write_exact(tensor->params, arena, entry)))
            return qd_no_room(arena, error);
    }
    return QD_OK;
}
