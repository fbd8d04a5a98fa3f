/* same_as and bias_of. Entries are visited depth first on a stack of their own, so a chain may be of any
 * length.
 */
#include "models/compiled.h"

#include <float.h>
#include <inttypes.h>

typedef enum {
    UNSEEN,
    OPEN, /* on the stack, waiting for its sources */
    CLOSED
} progress;

typedef struct {
    qd_model *model;
    const Quantd__V1__Model *document;
    qd_matcher *matcher;
    qd_faults *faults;
    qd_error *error;
    progress *progress;
    size_t *stack, depth;
} walker;

typedef struct {
    const char *field, *name;
    qd_resolution value;
} source;

static size_t list_sources(const Quantd__V1__Entry *entry, source sources[2]) {
    if (!entry->bias_of) {
        sources[0] = (source){.field = "same_as", .name = entry->same_as};
        return 1;
    }
    sources[0] = (source){.field = "bias_of.input", .name = entry->bias_of->input};
    sources[1] = (source){.field = "bias_of.weight", .name = entry->bias_of->weight};
    return 2;
}

static bool refers(const qd_rule *rule) {
    return rule->name && !rule->says.found;
}

static qd_code evaluate_source(const walker *state, source *from) {
    const size_t entry = from->value.entry;
    if (entry != QD_NO_INDEX && state->progress[entry] == OPEN)
        return qd_invalid(state->error, "the reference is circular");
    if (entry != QD_NO_INDEX && !state->model->rules[entry].says.found)
        return qd_invalid(state->error, "it leads to an entry that is in error");
    QD_TRY(qd_evaluate(state->model, &from->value, &state->model->arena, state->error));
    if (!from->value.found)
        return qd_invalid(state->error, "no entry has or matches that name");
    if (from->value.scheme)
        return qd_invalid(state->error, "that tensor has a scheme, so its parameters depend on its values; "
                                        "give it params, a type or a pin");
    return QD_OK;
}

static qd_code multiply_scales(const qd_params *input, const qd_params *weight, bool in_f64, double *products,
                               qd_error *error) {
    const double left = qd_params_scale(input, 0);
    for (int64_t index = 0; index < weight->count; index++) {
        const double right = qd_params_scale(weight, index);
        products[index] = in_f64 ? left * right : (float)left * (float)right;
        /* A subnormal product has lost digits, and the bias would not match its accumulator. */
        if (products[index] < (in_f64 ? DBL_MIN : FLT_MIN) || products[index] > (in_f64 ? DBL_MAX : FLT_MAX))
            return qd_invalid(error, "the input's scale, %g, times the weight's scale %" PRId64 ", %g, %s %s",
                              left, index, right, products[index] < 1 ? "underflows" : "overflows",
                              in_f64 ? "f64" : "f32");
    }
    return QD_OK;
}

static qd_code derive_bias(const source sources[2], qd_arena *arena, qd_resolution *says, qd_error *error) {
    const qd_params *input = sources[0].value.params, *weight = sources[1].value.params;
    if (!input || !weight)
        return qd_invalid(error, "\"%.256s\" is skipped, so it has no scale", sources[input ? 1 : 0].name);
    if (input->count != 1)
        return qd_invalid(error, "the input \"%.256s\" has %" PRId64 " scales; it must be per-tensor",
                          sources[0].name, input->count);
    if (weight->granularity == QD_SUB_CHANNEL)
        return qd_invalid(error, "the weight \"%.256s\" has blocks; it must be per-tensor or per-axis",
                          sources[1].name);
    double *products = QD_NEW(arena, double, (size_t)weight->count);
    const int64_t *zeros = QD_NEW(arena, int64_t, (size_t)weight->count);
    if (!products || !zeros)
        return qd_no_room(arena, error);
    const bool in_f64 = input->expressed == QD_F64 && weight->expressed == QD_F64;
    QD_TRY(multiply_scales(input, weight, in_f64, products, error));
    const qd_params bias = {.storage = qd_storage_of(QD_I32),
                            .expressed = in_f64 ? QD_F64 : QD_NO_DTYPE,
                            .granularity = weight->granularity,
                            .count = weight->count,
                            .scales = {QD_F64, products},
                            .zero_points = {QD_I64, zeros}};
    return qd_say_params(says, &bias, arena, error);
}

/* Completes a rule, or pushes a source that has to come first. */
static qd_code visit(walker *state, size_t index) {
    qd_rule *rule = &state->model->rules[index];
    source sources[2];
    const size_t count = list_sources(state->document->entries[index], sources);
    for (size_t at = 0; at < count; at++) {
        source *from = &sources[at];
        QD_TRY(qd_locate(state->model, from->name, state->matcher, &from->value, state->error));
        const size_t entry = rule->sources[at].entry = from->value.entry;
        rule->sources[at].pin = from->value.pin;
        if (entry != QD_NO_INDEX && state->progress[entry] == UNSEEN && refers(&state->model->rules[entry])) {
            state->stack[state->depth++] = entry;
            return QD_OK;
        }
    }
    for (size_t at = 0; at < count; at++)
        QD_TRY_IN(evaluate_source(state, &sources[at]), state->error, "%s \"%.256s\"", sources[at].field,
                  sources[at].name);
    if (count == 2) {
        QD_TRY_IN(derive_bias(sources, &state->model->arena, &rule->says, state->error), state->error,
                  "bias_of");
        return QD_OK;
    }
    rule->says = sources[0].value;
    rule->says.entry = index;
    rule->says.pin = QD_NO_INDEX;
    return QD_OK;
}

static qd_code follow_from(walker *state, size_t first) {
    state->stack[state->depth++] = first;
    while (state->depth) {
        const size_t depth = state->depth, index = state->stack[depth - 1];
        state->progress[index] = OPEN;
        QD_TRY(qd_faults_note(state->faults, visit(state, index), state->error, "entries", index,
                              state->model->rules[index].name));
        if (state->depth == depth) {
            state->progress[index] = CLOSED;
            state->depth--;
        }
    }
    return QD_OK;
}

qd_code qd_follow_references(qd_model *model, const Quantd__V1__Model *document, qd_matcher *matcher,
                             qd_faults *faults, qd_error *error) {
    walker state = {.model = model,
                    .document = document,
                    .matcher = matcher,
                    .faults = faults,
                    .error = error,
                    .progress = QD_NEW(matcher->arena, progress, model->rule_count),
                    .stack = qd_alloc(matcher->arena, model->rule_count * sizeof(size_t))};
    if (!state.progress || !state.stack)
        return qd_no_room(matcher->arena, error);
    for (size_t index = 0; index < model->rule_count; index++)
        if (state.progress[index] == UNSEEN && refers(&model->rules[index]))
            QD_TRY(follow_from(&state, index));
    return QD_OK;
}
