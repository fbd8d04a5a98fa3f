/* The error for names that resolve to nothing, with the names that may have been meant. */
#include "models/compiled.h"

#include <ctype.h>

enum {
    MOST_EDITS = 3,
    OTHER_PREFIX = MOST_EDITS + 1, /* how far "model.fc.weight" is taken to be from "fc.weight" */
    FAR,
    /* In bytes of candidates. Past it, names are listed without a suggestion. */
    SEARCH_BUDGET = 8 << 20,
};

static bool same_letter(char left, char right) {
    return tolower((unsigned char)left) == tolower((unsigned char)right);
}

/* Whether so many insertions, deletions and replacements make two names equal but for case. */
static bool within(const char *left, const char *right,
                   int edits) { // NOLINT(misc-no-recursion): `edits` deep
    for (; *left && same_letter(*left, *right); left++)
        right++;
    if (!*left || !*right)
        return strnlen(*left ? left : right, (size_t)edits + 1) <= (size_t)edits;
    return edits && (within(left + 1, right + 1, edits - 1) || within(left + 1, right, edits - 1) ||
                     within(left, right + 1, edits - 1));
}

static bool adds_prefix(const char *longer, size_t extra, const char *shorter) {
    return extra && strchr("./", longer[extra - 1]) && strcmp(longer + extra, shorter) == 0;
}

typedef struct {
    const char *name, *nearest;
    size_t length, *searched;
    int distance;
} search;

static void consider(search *state, const char *candidate) {
    const size_t length = strlen(candidate), longer = QD_MAX(length, state->length);
    const size_t extra = longer - QD_MIN(length, state->length);
    const int allowed = (int)QD_MIN((longer + 1) / 3, MOST_EDITS);
    *state->searched += length;
    for (int edits = QD_MIN(allowed, state->distance - 1);
         edits >= (int)extra && within(state->name, candidate, edits); edits--) {
        state->distance = edits;
        state->nearest = candidate;
    }
    if (state->distance > OTHER_PREFIX && (length == longer ? adds_prefix(candidate, extra, state->name)
                                                            : adds_prefix(state->name, extra, candidate))) {
        state->distance = OTHER_PREFIX;
        state->nearest = candidate;
    }
}

static const char *near_name(qd_missing *missing, const char *name) {
    const qd_model *model = missing->model;
    search state = {.name = name, .length = strlen(name), .searched = &missing->searched, .distance = FAR};
    for (size_t index = 0; index < model->tensors.count && missing->searched < SEARCH_BUDGET; index++)
        if (strcmp(model->tensors.items[index].name, name) != 0)
            consider(&state, model->tensors.items[index].name);
    for (size_t index = 0; index < model->rule_count && missing->searched++ < SEARCH_BUDGET; index++)
        if (!model->rules[index].is_regex && strcmp(model->rules[index].name, name) != 0)
            consider(&state, model->rules[index].name);
    return state.nearest;
}

void qd_missing_add(qd_missing *missing, const char *name) {
    qd_buffer *line = qd_faults_add(&missing->faults);
    qd_buffer_printf(line, "Tensor does not exist: %s.", name);
    const char *near = near_name(missing, name);
    if (near)
        qd_buffer_printf(line, " Did you mean \"%s\"?", near);
}

qd_code qd_missing_finish(qd_missing *missing, qd_error *error) {
    const size_t count = missing->faults.count;
    return qd_faults_finish(&missing->faults, QD_NOT_FOUND, error, "%zu name%s not in model %s", count,
                            count == 1 ? " is" : "s are", missing->model->id);
}
