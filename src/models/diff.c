#include "models/diff.h"

#include "formats/message.h"
#include "models/compiled.h"

typedef enum {
    SKIP,
    SCHEME,
    STORAGE,
    EXPRESSED,
    LAYOUT,
    SCALES,
    ZERO_POINTS,
    FORCED,
    LISTED,
    DTYPE,
    SHAPE,
    ORDER,
    FIELD_COUNT
} field;

static const char *const field_names[FIELD_COUNT] = {"skip",   "scheme", "storage",     "expressed",
                                                     "layout", "scales", "zero_points", "forced",
                                                     "listed", "dtype",  "shape",       "order"};

static unsigned bit_if(bool differs, field which) {
    return (unsigned)differs << which;
}

static bool same_layout(const qd_params *left, const qd_params *right) {
    if (left->granularity != right->granularity)
        return false;
    if (left->granularity == QD_SUB_CHANNEL)
        return qd_shape_equal(&left->block_shape, &right->block_shape) &&
               qd_shape_equal(&left->scale_shape, &right->scale_shape);
    return left->granularity == QD_PER_TENSOR || left->axis == right->axis;
}

static bool same_scheme(const Quantd__V1__Scheme *left, const Quantd__V1__Scheme *right) {
    if (!left || !right)
        return left == right;
    /* A scheme that has passed its checks is a few short words and nine numbers at most. */
    uint8_t bytes[2][512];
    const size_t size = quantd__v1__scheme__get_packed_size(left);
    return size <= sizeof bytes[0] && size == quantd__v1__scheme__get_packed_size(right) &&
           quantd__v1__scheme__pack(left, bytes[0]) == quantd__v1__scheme__pack(right, bytes[1]) &&
           memcmp(bytes[0], bytes[1], size) == 0;
}

static qd_dtype expressed_of(const qd_params *params) {
    return params->expressed ? params->expressed : QD_F32;
}

unsigned qd_differences(const qd_resolution *before, const qd_resolution *after) {
    const qd_params *left = before->params, *right = after->params;
    if (!left || !right)
        return bit_if(before->skip != after->skip, SKIP) |
               bit_if(!same_scheme(before->scheme_message, after->scheme_message), SCHEME) |
               bit_if(left || right, SCALES);
    const bool other_count = left->count != right->count;
    const size_t size = (size_t)left->count * 8;
    return bit_if(left->storage.dtype != right->storage.dtype || left->storage.bits != right->storage.bits ||
                      left->storage.min != right->storage.min || left->storage.max != right->storage.max,
                  STORAGE) |
           bit_if(expressed_of(left) != expressed_of(right), EXPRESSED) |
           bit_if(other_count || !same_layout(left, right), LAYOUT) |
           bit_if(other_count || memcmp(left->scales.data, right->scales.data, size) != 0, SCALES) |
           bit_if(other_count || memcmp(left->zero_points.data, right->zero_points.data, size) != 0,
                  ZERO_POINTS);
}

typedef struct {
    const qd_model *model;
    qd_resolution says;
    bool present;
} side;

struct remembered {
    const qd_params *before, *after;
    unsigned fields;
};

typedef struct {
    side before, after;
    struct remembered *by_entry; /* of the model before */
    qd_names seen;
    qd_matcher matcher;
    Quantd__V1__DiffResponse *reply;
    qd_error *error;
} comparison;

/* A regex gives its scales, which may be millions, to any number of names. */
static unsigned differences(comparison *state) {
    const qd_resolution *before = &state->before.says, *after = &state->after.says;
    if (!before->params || !after->params || before->entry == QD_NO_INDEX)
        return qd_differences(before, after);
    struct remembered *last = &state->by_entry[before->entry];
    if (last->before != before->params || last->after != after->params)
        *last = (struct remembered){before->params, after->params, qd_differences(before, after)};
    return last->fields;
}

/* Notes what the two sides now hold about a name or a pattern, if it differs. */
static qd_code compare(comparison *state, const char *name, bool is_regex, unsigned fields) {
    side *before = &state->before, *after = &state->after;
    QD_TRY(qd_arena_proceed(state->matcher.arena, state->error));
    if (before->present != after->present)
        fields = 0;
    else if (!(fields |= differences(state)))
        return QD_OK;

    qd_arena *arena = state->matcher.arena;
    Quantd__V1__Change *change = qd_message_new(&quantd__v1__change__descriptor, arena);
    char **changed = QD_NEW(arena, char *, (size_t)__builtin_popcount(fields));
    if (!change || !changed)
        return qd_no_room(arena, state->error);
    state->reply->changes[state->reply->n_changes++] = change;
    change->subject_case =
        is_regex ? QUANTD__V1__CHANGE__SUBJECT_NAME_REGEX : QUANTD__V1__CHANGE__SUBJECT_NAME;
    change->name = (char *)name;
    change->kind = !before->present ? "added" : !after->present ? "removed" : "changed";
    change->fields = changed;
    for (field which = 0; which < FIELD_COUNT; which++)
        if (fields >> which & 1)
            changed[change->n_fields++] = (char *)field_names[which];
    QD_TRY(qd_describe_resolutions(before->model, &name, &before->says, 1, arena, &change->before,
                                   state->error));
    return qd_describe_resolutions(after->model, &name, &after->says, 1, arena, &change->after, state->error);
}

static qd_code look_up(comparison *state, side *one, const char *name, const qd_listed_tensor **listed) {
    QD_TRY(qd_resolve_name(one->model, name, &state->matcher, &one->says, state->error));
    const size_t index = qd_names_find(&one->model->tensors.names, name, strlen(name));
    *listed = index == QD_NO_INDEX ? nullptr : &one->model->tensors.items[index];
    one->present = one->says.found || *listed;
    return QD_OK;
}

static qd_code compare_name(comparison *state, const char *name) {
    if (qd_names_add(&state->seen, name, strlen(name), 0) != QD_NO_INDEX)
        return QD_OK;
    const qd_listed_tensor *before, *after;
    QD_TRY(look_up(state, &state->before, name, &before));
    QD_TRY(look_up(state, &state->after, name, &after));
    unsigned fields =
        bit_if((state->before.says.pin == QD_NO_INDEX) != (state->after.says.pin == QD_NO_INDEX), FORCED) |
        bit_if(!before != !after, LISTED);
    if (before && after)
        fields |= bit_if(before->dtype != after->dtype, DTYPE) |
                  bit_if(!qd_shape_equal(&before->shape, &after->shape), SHAPE);
    return compare(state, name, false, fields);
}

static qd_code compare_names_of(comparison *state, const qd_model *model) {
    for (size_t index = 0; index < model->tensors.count; index++)
        QD_TRY(compare_name(state, model->tensors.items[index].name));
    for (size_t index = 0; index < model->rule_count; index++)
        if (!model->rules[index].is_regex)
            QD_TRY(compare_name(state, model->rules[index].name));
    for (size_t index = 0; index < model->pin_count; index++)
        QD_TRY(compare_name(state, model->pins[index].name));
    return QD_OK;
}

static qd_code index_patterns(const qd_model *model, qd_names *patterns, qd_arena *arena, qd_error *error) {
    QD_TRY(qd_names_init(patterns, model->regexes.count, arena, error));
    for (size_t index = 0; index < model->rule_count; index++)
        if (model->rules[index].is_regex)
            qd_names_add(patterns, model->rules[index].name, strlen(model->rules[index].name), index);
    return QD_OK;
}

/* The entry in `patterns` with the pattern of entries[index], if that is the first to have it in its own
 * model. */
static bool pair_up(const qd_model *model, size_t index, const qd_names *own, const qd_names *patterns,
                    size_t *other) {
    const char *pattern = model->rules[index].name;
    if (!model->rules[index].is_regex || qd_names_find(own, pattern, strlen(pattern)) != index)
        return false;
    *other = qd_names_find(patterns, pattern, strlen(pattern));
    return true;
}

static void take_rule(side *one, size_t index) {
    one->present = index != QD_NO_INDEX;
    one->says = one->present ? one->model->rules[index].says : (qd_resolution){};
}

static qd_code compare_regexes(comparison *state) {
    const qd_model *before = state->before.model, *after = state->after.model;
    qd_names old_patterns, new_patterns;
    QD_TRY(index_patterns(before, &old_patterns, state->matcher.arena, state->error));
    QD_TRY(index_patterns(after, &new_patterns, state->matcher.arena, state->error));
    size_t other, furthest = 0;
    for (size_t index = 0; index < after->rule_count; index++) {
        if (!pair_up(after, index, &new_patterns, &old_patterns, &other))
            continue;
        take_rule(&state->before, other);
        take_rule(&state->after, index);
        /* Its order has changed if it now comes after a regex that it used to come before. */
        QD_TRY(compare(state, after->rules[index].name, true, bit_if(other < furthest, ORDER)));
        furthest = other == QD_NO_INDEX ? furthest : QD_MAX(furthest, other);
    }
    take_rule(&state->after, QD_NO_INDEX);
    for (size_t index = 0; index < before->rule_count; index++) {
        if (pair_up(before, index, &old_patterns, &new_patterns, &other) && other == QD_NO_INDEX) {
            take_rule(&state->before, index);
            QD_TRY(compare(state, before->rules[index].name, true, 0));
        }
    }
    return QD_OK;
}

qd_code qd_model_diff(const qd_model *before, const qd_model *after, qd_arena *arena,
                      Quantd__V1__DiffResponse *reply, qd_error *error) {
    comparison state = {
        .before.model = before, .after.model = after, .matcher.arena = arena, .reply = reply, .error = error};
    const size_t most = qd_model_mentions(before) + qd_model_mentions(after);
    reply->changes = QD_NEW(arena, Quantd__V1__Change *, most);
    state.by_entry = QD_NEW(arena, struct remembered, before->rule_count);
    if (!reply->changes || !state.by_entry)
        return qd_no_room(arena, error);
    QD_TRY(qd_names_init(&state.seen, most, arena, error));
    QD_TRY(compare_names_of(&state, after));
    QD_TRY(compare_names_of(&state, before));
    return compare_regexes(&state);
}
