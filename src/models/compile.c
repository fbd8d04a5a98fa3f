/* From a document to a model, and the model's lifetime. */
#include "formats/message.h"
#include "formats/params.h"
#include "models/compiled.h"
#include "models/edits.h"

#include <inttypes.h>
#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

constexpr int LARGE_MODEL = 16 << 20;

typedef struct {
    qd_model *model;
    const Quantd__V1__Model *document;
    qd_matcher matcher;
    qd_faults faults;
    qd_error *error;
} compiler;

qd_code qd_check_tensor_name(const char *name, qd_error *error) {
    const size_t length = strlen(name);
    if (length > QD_MAX_TENSOR_NAME)
        return qd_invalid(error, "the name that starts \"%.64s\" has %zu bytes; the most is %d", name, length,
                          QD_MAX_TENSOR_NAME);
    return QD_OK;
}

static qd_code check_count(const char *field, size_t count, qd_error *error) {
    if (count > QD_MAX_ENTRIES)
        return qd_fail(error, QD_TOO_LARGE, "%s has %zu items; the most is %d", field, count, QD_MAX_ENTRIES);
    return QD_OK;
}

/* Copies the name of `field[index]` and files it. */
static qd_code add_name(qd_names *names, const char *field, size_t index, const char *name, qd_arena *arena,
                        const char **copy, qd_error *error) {
    if (!*name)
        return qd_invalid(error, "it has no name");
    QD_TRY(qd_check_tensor_name(name, error));
    *copy = qd_strdup(arena, name);
    if (!*copy)
        return qd_no_room(arena, error);
    const size_t first = qd_names_add(names, *copy, strlen(name), index);
    return first == QD_NO_INDEX ? QD_OK : qd_invalid(error, "%s[%zu] has the same name", field, first);
}

static qd_code read_tensor(const Quantd__V1__TensorInfo *message, size_t index, qd_arena *arena,
                           qd_tensor_list *list, qd_error *error) {
    qd_listed_tensor *tensor = &list->items[index];
    QD_TRY(add_name(&list->names, "tensors", index, message->name, arena, &tensor->name, error));
    if (*message->dtype)
        QD_TRY(qd_dtype_parse(message->dtype, &tensor->dtype, error));
    tensor->has_shape = *message->dtype || message->n_shape;
    return qd_shape_init(&tensor->shape, message->shape, message->n_shape, error);
}

qd_code qd_read_tensor_list(Quantd__V1__TensorInfo *const *messages, size_t count, qd_arena *arena,
                            qd_tensor_list *list, qd_faults *faults, qd_error *error) {
    QD_TRY(check_count("tensors", count, error));
    *list = (qd_tensor_list){.items = QD_NEW(arena, qd_listed_tensor, count), .count = count};
    if (!list->items)
        return qd_no_room(arena, error);
    QD_TRY(qd_names_init(&list->names, count, arena, error));
    for (size_t index = 0; index < count; index++)
        QD_TRY(qd_faults_note(faults, read_tensor(messages[index], index, arena, list, error), error,
                              "tensors", index, messages[index]->name));
    return QD_OK;
}

static bool is_regex(const Quantd__V1__Entry *entry) {
    return entry->name_oneof_case == QUANTD__V1__ENTRY__NAME_ONEOF_NAME_REGEX;
}

static const char *name_of(const Quantd__V1__Entry *entry) {
    return entry->name_oneof_case ? entry->name : "";
}

static qd_code read_name(qd_model *model, const Quantd__V1__Entry *entry, size_t index, qd_error *error) {
    qd_rule *rule = &model->rules[index];
    if (!rule->is_regex || !*entry->name_regex)
        return add_name(&model->rule_names, "entries", index, name_of(entry), &model->arena, &rule->name,
                        error);
    rule->name = qd_strdup(&model->arena, entry->name_regex);
    return rule->name ? qd_regexes_add(&model->regexes, rule->name, index, error)
                      : qd_no_room(&model->arena, error);
}

/* An entry at fault loses its name, which tells the later steps to leave it. */
static qd_code note_entry(compiler *state, size_t index, qd_code outcome) {
    if (outcome != QD_OK)
        state->model->rules[index].name = nullptr;
    return qd_faults_note(&state->faults, outcome, state->error, "entries", index,
                          name_of(state->document->entries[index]));
}

static qd_code read_rules(compiler *state) {
    qd_model *model = state->model;
    Quantd__V1__Entry *const *entries = state->document->entries;
    size_t regexes = 0;
    for (size_t index = 0; index < model->rule_count; index++) {
        model->rules[index] = (qd_rule){.is_regex = is_regex(entries[index]),
                                        .says = {.entry = index, .pin = QD_NO_INDEX},
                                        .sources = {{QD_NO_INDEX, QD_NO_INDEX}, {QD_NO_INDEX, QD_NO_INDEX}}};
        regexes += is_regex(entries[index]);
    }
    QD_TRY(qd_regexes_init(&model->regexes, regexes, &model->arena, state->error));
    QD_TRY(qd_names_init(&model->rule_names, model->rule_count - regexes, &model->arena, state->error));
    /* All names first, so that they lie side by side and a look-up touches little memory. */
    for (size_t index = 0; index < model->rule_count; index++)
        QD_TRY(note_entry(state, index, read_name(model, entries[index], index, state->error)));
    for (size_t index = 0; index < model->rule_count; index++)
        if (model->rules[index].name)
            QD_TRY(note_entry(state, index,
                              qd_read_entry(model, entries[index], state->document->default_meta,
                                            &model->rules[index].says, state->error)));
    return qd_regexes_seal(&model->regexes, &model->arena, state->error);
}

static qd_code read_pin(compiler *state, size_t index) {
    qd_model *model = state->model;
    const Quantd__V1__Pin *message = state->document->forced[index];
    qd_pin *pin = &model->pins[index];
    *pin = (qd_pin){.scale = message->scale, .zero_point = message->zero_point, .entry = QD_NO_INDEX};
    QD_TRY(
        add_name(&model->pin_names, "forced", index, message->name, &model->arena, &pin->name, state->error));
    if (!isfinite(pin->scale) || pin->scale <= 0)
        return qd_invalid(state->error, "scale is %g; it must be finite and above 0", pin->scale);
    bool exists;
    QD_TRY(qd_tensor_exists(model, pin->name, &state->matcher, &exists, state->error));
    if (!exists)
        return qd_invalid(state->error, "it is pinned, but the document has no such tensor");
    return qd_find_entry(model, pin->name, &state->matcher, &pin->entry, state->error);
}

static qd_code read_pins(compiler *state) {
    qd_model *model = state->model;
    QD_TRY(qd_names_init(&model->pin_names, model->pin_count, &model->arena, state->error));
    for (size_t index = 0; index < model->pin_count; index++)
        QD_TRY(qd_faults_note(&state->faults, read_pin(state, index), state->error, "forced", index,
                              state->document->forced[index]->name));
    return QD_OK;
}

static qd_code try_pinned_name(compiler *state, const char *name, size_t pin) {
    const qd_model *model = state->model;
    qd_resolution result;
    QD_TRY(qd_locate(model, name, &state->matcher, &result, state->error));
    if (name == model->pins[pin].name && result.entry != QD_NO_INDEX && model->rules[result.entry].says.skip)
        return qd_invalid(state->error, "it is pinned, but entries[%zu] skips it", result.entry);
    return qd_evaluate(model, &result, state->matcher.arena, state->error);
}

/* A pin on `op` also takes `op:1`, whose storage type may be another, so every name in the document is tried.
 */
static qd_code check_pin_on(compiler *state, const char *name) {
    const qd_model *model = state->model;
    const size_t pin = qd_find_by_port(&model->pin_names, name);
    if (pin == QD_NO_INDEX || (name != model->pins[pin].name && strcmp(name, model->pins[pin].name) == 0))
        return QD_OK;
    return qd_faults_note(&state->faults, try_pinned_name(state, name, pin), state->error, "forced", pin,
                          name);
}

static qd_code check_pins(compiler *state) {
    const qd_model *model = state->model;
    for (size_t index = 0; index < model->pin_count; index++)
        QD_TRY(check_pin_on(state, model->pins[index].name));
    for (size_t index = 0; index < model->rule_count; index++)
        if (!model->rules[index].is_regex)
            QD_TRY(check_pin_on(state, model->rules[index].name));
    for (size_t index = 0; index < model->tensors.count; index++)
        QD_TRY(check_pin_on(state, model->tensors.items[index].name));
    return QD_OK;
}

/* Printing a type costs more than finding it. Per-axis types would double a model's size, so they wait. */
static qd_code describe_per_tensor_rules(qd_model *model, qd_error *error) {
    for (qd_rule *rule = model->rules; rule < model->rules + model->rule_count; rule++)
        if (rule->says.params && rule->says.params->count == 1)
            QD_TRY(qd_describe_params(&rule->says, &model->arena, error));
    return QD_OK;
}

static qd_code keep_document(qd_model *model, const Quantd__V1__Model *document, qd_error *error) {
    qd_buffer bytes = {.arena = &model->arena};
    qd_binary_write(&document->base, &bytes);
    QD_TRY(qd_buffer_finish(&bytes, error));
    model->document = (qd_bytes){bytes.data, bytes.size};
    return QD_OK;
}

static qd_code compile(compiler *state) {
    qd_model *model = state->model;
    const Quantd__V1__Model *document = state->document;
    qd_error *error = state->error;
    QD_TRY(check_count("entries", document->n_entries, error));
    QD_TRY(check_count("forced", document->n_forced, error));
    QD_TRY(qd_read_profile(document->profile, &model->profile, error));
    QD_TRY_IN(qd_read_meta(document->default_meta, &model->default_storage, error), error, "default_meta");
    model->rule_count = document->n_entries;
    model->pin_count = document->n_forced;
    model->rules = QD_NEW(&model->arena, qd_rule, model->rule_count);
    model->pins = QD_NEW(&model->arena, qd_pin, model->pin_count);
    if (!model->rules || !model->pins)
        return qd_no_room(&model->arena, error);

    QD_TRY(read_rules(state));
    QD_TRY(qd_read_tensor_list(document->tensors, document->n_tensors, &model->arena, &model->tensors,
                               &state->faults, error));
    QD_TRY(read_pins(state));
    QD_TRY(qd_follow_references(model, document, &state->matcher, &state->faults, error));
    if (!state->faults.count && model->pin_count)
        QD_TRY(check_pins(state));
    const size_t faults = state->faults.count;
    QD_TRY(qd_faults_finish(&state->faults, QD_INVALID_ARGUMENT, error, "the document has %zu error%s",
                            faults, faults == 1 ? "" : "s"));
    QD_TRY(describe_per_tensor_rules(model, error));
    model->pin_messages = qd_pin_messages(model, 0, &model->arena);
    return model->pin_messages ? keep_document(model, document, error) : qd_no_room(&model->arena, error);
}

/* A model may outlive its request, so its blocks are not the budget's. But the request takes as much room,
 * which it leaves untouched, or else many large models at once could exhaust the machine. */
static void *acquire_billed(qd_heap *heap, size_t *size) {
    qd_model_heap *billed = (qd_model_heap *)heap;
    if (qd_alloc(billed->payer, *size))
        return malloc(*size);
    billed->arena->past_limit = billed->payer->past_limit;
    return nullptr;
}

static void release_billed(qd_heap *, void *block, size_t) {
    free(block);
}

qd_code qd_model_compile(const Quantd__V1__Model *document, qd_arena *arena, qd_model **result,
                         qd_error *error) {
    qd_model *model = malloc(sizeof *model);
    if (!model)
        return qd_no_room(arena, error);
    *model = (qd_model){.references = 1,
                        .heap = {{acquire_billed, release_billed}, &model->arena, arena},
                        .arena = {.heap = &model->heap.base, .limit = QD_MAX_MODEL_BYTES},
                        .profile = QD_ONNX,
                        .default_storage = qd_storage_of(QD_I8)};
    if (!qd_arena_defer(arena, qd_model_release, model))
        return qd_no_room(arena, error);
    *result = model;
    return compile(&(compiler){model, document, {.arena = arena}, {.lines.arena = arena}, error});
}

void qd_model_identify(qd_model *model, const char *name, int64_t version) {
    snprintf(model->id, sizeof model->id, "%s@%" PRId64, name, version);
    model->version = version;
}

void qd_model_retain(qd_model *model) {
    atomic_fetch_add(&model->references, 1);
}

void qd_model_release(void *object) {
    qd_model *model = object;
    if (atomic_fetch_sub(&model->references, 1) > 1)
        return;
    const bool is_large = model->arena.held > LARGE_MODEL;
    qd_arena_close(&model->arena);
    free(model);
    /* Each worker has a heap of its own, and glibc would keep the room for a large model in every one. */
    if (is_large)
        malloc_trim(0);
}

size_t qd_model_bytes(const qd_model *model) {
    return sizeof *model + model->arena.held + model->regexes.bytes;
}

const char *qd_model_id(const qd_model *model) {
    return model->id;
}

int64_t qd_model_version(const qd_model *model) {
    return model->version;
}

qd_profile qd_model_profile(const qd_model *model) {
    return model->profile;
}

qd_code qd_model_document(const qd_model *model, qd_arena *arena, Quantd__V1__Model **document,
                          qd_error *error) {
    ProtobufCMessage *message;
    QD_TRY(qd_binary_read(&quantd__v1__model__descriptor, model->document.data, model->document.size, arena,
                          &message, error));
    *document = (Quantd__V1__Model *)message;
    return QD_OK;
}
