#include "export/check.h"

#include "export/targets.h"
#include "formats/message.h"

typedef struct {
    const qd_model *model;
    const qd_target *target;   /* or null */
    bool *is_live, *is_weight; /* for each entry */
    bool *pin_is_live;
    qd_matcher matcher;
    Quantd__V1__CheckModelResponse *reply;
    qd_error *error;
} checker;

static qd_code report(checker *state, const char *kind, size_t entry, const char *tensor,
                      const char *message) {
    qd_arena *arena = state->matcher.arena;
    Quantd__V1__Problem *problem = qd_message_new(&quantd__v1__problem__descriptor, arena);
    char *text = qd_strdup(arena, message);
    if (!problem || !text)
        return qd_no_room(arena, state->error);
    problem->kind = (char *)kind;
    problem->tensor = (char *)tensor;
    problem->message = text;
    if (entry != QD_NO_INDEX) {
        problem->has_entry_case = QUANTD__V1__PROBLEM__HAS_ENTRY_ENTRY;
        problem->entry = (int32_t)entry;
    }
    state->reply->problems[state->reply->n_problems++] = problem;
    return QD_OK;
}

/* Where the tensor is unknown, a scheme is laid out on a matrix, or on the least rank that it needs. */
static qd_shape stand_in_shape(const qd_scheme *scheme) {
    const int64_t needed = scheme->axis < 0 ? -(int64_t)scheme->axis : (int64_t)scheme->axis + 1;
    const int rank = (int)QD_MIN(QD_MAX(needed, 2), QD_MAX_RANK);
    return (qd_shape){.rank = scheme->block_shape.rank ? scheme->block_shape.rank : rank};
}

static qd_code fit(const checker *state, const qd_resolution *says, qd_dtype dtype, qd_subject *subject) {
    const qd_dtype real = qd_traits(dtype)->is_real ? dtype : QD_F32;
    if (says->scheme) {
        const qd_shape shape = subject->shape ? *subject->shape : stand_in_shape(says->scheme);
        return qd_scheme_params(says->scheme, state->model->profile, real, &shape, &subject->params,
                                state->error);
    }
    subject->params = *says->params;
    subject->params.expressed = says->params->expressed ? says->params->expressed : real;
    return subject->shape ? qd_params_fit(&subject->params, subject->shape, state->error) : QD_OK;
}

static qd_code check_fit_and_target(checker *state, const qd_resolution *says,
                                    const qd_listed_tensor *tensor) {
    QD_TRY(qd_arena_proceed(state->matcher.arena, state->error));
    if (says->skip)
        return QD_OK;
    qd_subject subject = {.name = tensor->name,
                          .scheme = says->scheme,
                          .shape = tensor->has_shape ? &tensor->shape : nullptr,
                          .is_weight = says->entry != QD_NO_INDEX && state->is_weight[says->entry]};
    if (fit(state, says, tensor->dtype, &subject) != QD_OK)
        return report(state, "shape_mismatch", says->entry, tensor->name, state->error->message);
    if (state->target && qd_target_check(state->target, &subject, state->error) != QD_OK)
        return report(state, "target", says->entry, tensor->name, state->error->message);
    return QD_OK;
}

static qd_code check_tensor(checker *state, const qd_listed_tensor *tensor) {
    qd_resolution says;
    QD_TRY(qd_resolve_name(state->model, tensor->name, &state->matcher, &says, state->error));
    if (!says.found)
        return report(state, "unresolved_tensor", QD_NO_INDEX, tensor->name,
                      "no entry has or matches this name");
    if (says.entry != QD_NO_INDEX)
        state->is_live[says.entry] = true;
    if (says.pin != QD_NO_INDEX)
        state->pin_is_live[says.pin] = true;
    return check_fit_and_target(state, &says, tensor);
}

/* An entry that a live one draws on decides that one's tensors too. */
static qd_code spread_to_sources(checker *state) {
    const qd_model *model = state->model;
    size_t *pending = QD_NEW(state->matcher.arena, size_t, model->rule_count), count = 0;
    if (!pending)
        return qd_no_room(state->matcher.arena, state->error);
    for (size_t index = 0; index < model->rule_count; index++)
        if (state->is_live[index])
            pending[count++] = index;
    while (count) {
        const qd_rule *rule = &model->rules[pending[--count]];
        for (size_t at = 0; at < QD_COUNT(rule->sources); at++) {
            const size_t source = rule->sources[at].entry;
            if (rule->sources[at].pin != QD_NO_INDEX)
                state->pin_is_live[rule->sources[at].pin] = true;
            if (source != QD_NO_INDEX && !state->is_live[source]) {
                state->is_live[source] = true;
                pending[count++] = source;
            }
        }
    }
    return QD_OK;
}

static qd_code report_dead_entries(checker *state) {
    const qd_model *model = state->model;
    QD_TRY(spread_to_sources(state));
    for (size_t index = 0; index < model->rule_count; index++) {
        const qd_rule *rule = &model->rules[index];
        if (state->is_live[index])
            continue;
        qd_error_set(state->error, QD_INVALID_ARGUMENT, "the %s \"%.512s\" decides no tensor: %s",
                     rule->is_regex ? "name_regex" : "name", rule->name,
                     rule->is_regex ? "it matches none, or other entries take them first"
                                    : "none has that name, or other entries take them first");
        QD_TRY(report(state, "dead_entry", index, "", state->error->message));
    }
    /* A pin whose entry is dead too has been reported with it. */
    for (size_t index = 0; index < model->pin_count; index++) {
        const qd_pin *pin = &model->pins[index];
        if (!state->pin_is_live[index] && (pin->entry == QD_NO_INDEX || state->is_live[pin->entry]))
            QD_TRY(report(state, "dead_entry", QD_NO_INDEX, pin->name,
                          "the pin on this name decides no tensor"));
    }
    return QD_OK;
}

static qd_code check_without_tensors(checker *state) {
    const qd_model *model = state->model;
    for (size_t index = 0; index < model->rule_count; index++) {
        const qd_rule *rule = &model->rules[index];
        QD_TRY(rule->is_regex ? check_fit_and_target(state, &rule->says, &(qd_listed_tensor){.name = ""})
                              : check_tensor(state, &(qd_listed_tensor){.name = rule->name}));
    }
    for (size_t index = 0; index < model->pin_count; index++)
        if (!state->pin_is_live[index])
            QD_TRY(check_tensor(state, &(qd_listed_tensor){.name = model->pins[index].name}));
    return QD_OK;
}

static qd_code read_tensors(const Quantd__V1__CheckModelRequest *request, qd_arena *arena,
                            qd_tensor_list *tensors, qd_error *error) {
    qd_faults faults = {.lines.arena = arena};
    QD_TRY(qd_read_tensor_list(request->tensors, request->n_tensors, arena, tensors, &faults, error));
    return qd_faults_finish(&faults, QD_INVALID_ARGUMENT, error, "the list of tensors has errors");
}

qd_code qd_model_check(const qd_model *model, const Quantd__V1__CheckModelRequest *request, qd_arena *arena,
                       Quantd__V1__CheckModelResponse *reply, qd_error *error) {
    checker state = {.model = model,
                     .is_live = QD_NEW(arena, bool, model->rule_count),
                     .is_weight = qd_find_weights(model, arena),
                     .pin_is_live = QD_NEW(arena, bool, model->pin_count),
                     .matcher.arena = arena,
                     .reply = reply,
                     .error = error};
    reply->problems = QD_NEW(arena, Quantd__V1__Problem *, qd_model_mentions(model) + request->n_tensors);
    if (!state.is_live || !state.is_weight || !state.pin_is_live || !reply->problems)
        return qd_no_room(arena, error);
    if (*request->target)
        QD_TRY(qd_target_find(request->target, &state.target, error));
    qd_tensor_list tensors = model->tensors;
    if (request->n_tensors)
        QD_TRY(read_tensors(request, arena, &tensors, error));

    reply->tensors_checked = (int64_t)tensors.count;
    if (!tensors.count)
        return check_without_tensors(&state);
    for (size_t index = 0; index < tensors.count; index++)
        QD_TRY(check_tensor(&state, &tensors.items[index]));
    return report_dead_entries(&state);
}
