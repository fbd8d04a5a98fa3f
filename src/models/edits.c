#include "models/edits.h"

#include "formats/message.h"
#include "models/compiled.h"

Quantd__V1__Pin **qd_pin_messages(const qd_model *model, size_t spare, qd_arena *arena) {
    Quantd__V1__Pin **pins = qd_messages_new(&quantd__v1__pin__descriptor, model->pin_count + spare, arena);
    for (size_t index = 0; pins && index < model->pin_count; index++) {
        pins[index]->name = (char *)model->pins[index].name;
        pins[index]->scale = (float)model->pins[index].scale;
        pins[index]->zero_point = model->pins[index].zero_point;
    }
    return pins;
}

/* Keeps the lines of a document's faults, under the code and headline that say whose they are. */
static qd_code blame(qd_code code, const char *headline, qd_error *error) {
    const char *details = error->details;
    qd_error_set(error, code, "%s", headline);
    error->details = details;
    return code;
}

/* Whether every pin of the document is one that the model has, as when it was fetched, edited and sent back.
 */
static bool has_only_kept_pins(const Quantd__V1__Model *document, const qd_model *latest) {
    for (size_t index = 0; index < document->n_forced; index++) {
        const Quantd__V1__Pin *pin = document->forced[index];
        const size_t kept = qd_names_find(&latest->pin_names, pin->name, strlen(pin->name));
        if (kept == QD_NO_INDEX || latest->pins[kept].scale != pin->scale ||
            latest->pins[kept].zero_point != pin->zero_point)
            return false;
    }
    return true;
}

qd_code qd_edit_replace(const qd_model *latest, const void *argument, qd_arena *arena, qd_model **next,
                        qd_error *error) {
    Quantd__V1__Model document = *(const Quantd__V1__Model *)argument;
    if (latest && !document.n_forced) {
        document.n_forced = latest->pin_count;
        document.forced = latest->pin_messages;
    }
    const qd_code code = qd_model_compile(&document, arena, next, error);
    if (code != QD_INVALID_ARGUMENT || !latest || !document.n_forced ||
        !has_only_kept_pins(&document, latest))
        return code;

    /* The fault is the pins' only if the document is sound without them. */
    const qd_error with_pins = *error;
    document.n_forced = 0;
    QD_TRY(qd_model_compile(&document, arena, next, error));
    *error = with_pins;
    return blame(QD_FAILED_PRECONDITION, "the model's pins do not fit this document; unforce them first",
                 error);
}

qd_code qd_edit_update(const qd_model *latest, const void *argument, qd_arena *arena, qd_model **next,
                       qd_error *error) {
    const Quantd__V1__Model *update = argument;
    if (!latest)
        return qd_model_compile(update, arena, next, error);
    Quantd__V1__Model *document;
    QD_TRY(qd_model_document(latest, arena, &document, error));
    Quantd__V1__Entry **entries = QD_NEW(arena, Quantd__V1__Entry *, document->n_entries + update->n_entries);
    if (!entries)
        return qd_no_room(arena, error);
    for (size_t index = 0; index < document->n_entries; index++)
        entries[index] = document->entries[index];
    document->entries = entries;
    for (size_t index = 0; index < update->n_entries; index++) {
        const char *name = update->entries[index]->name;
        const size_t replaced = qd_names_find(&latest->rule_names, name, strlen(name));
        entries[replaced == QD_NO_INDEX ? document->n_entries++ : replaced] = update->entries[index];
    }
    const qd_code code = qd_edit_replace(latest, document, arena, next, error);
    if (code != QD_INVALID_ARGUMENT)
        return code;
    return blame(QD_FAILED_PRECONDITION, "the model's other entries do not fit the new ones", error);
}

/* Checks that each name is given once, and is that of a tensor. */
static qd_code check_names(const qd_model *model, const char *const *names, size_t count, qd_arena *arena,
                           qd_error *error) {
    qd_names seen;
    qd_matcher matcher = {.arena = arena};
    qd_missing missing = {.model = model, .faults.lines.arena = arena};
    QD_TRY(qd_names_init(&seen, count, arena, error));
    for (size_t index = 0; index < count; index++) {
        if (qd_names_add(&seen, names[index], strlen(names[index]), index) != QD_NO_INDEX)
            return qd_invalid(error, "tensor \"%.256s\" is given twice; give it once", names[index]);
        bool exists;
        QD_TRY(qd_tensor_exists(model, names[index], &matcher, &exists, error));
        if (!exists)
            qd_missing_add(&missing, names[index]);
    }
    return qd_missing_finish(&missing, error);
}

static qd_code compile_with_pins(const qd_model *latest, Quantd__V1__Pin **pins, size_t count,
                                 qd_arena *arena, qd_model **next, qd_error *error) {
    Quantd__V1__Model *document;
    QD_TRY(qd_model_document(latest, arena, &document, error));
    document->forced = pins;
    document->n_forced = count;
    return qd_model_compile(document, arena, next, error);
}

qd_code qd_edit_force(const qd_model *latest, const void *argument, qd_arena *arena, qd_model **next,
                      qd_error *error) {
    const Quantd__V1__ForceRequest *request = argument;
    const char **names = QD_NEW(arena, const char *, request->n_tensors);
    Quantd__V1__Pin **pins = qd_pin_messages(latest, request->n_tensors, arena);
    if (!names || !pins)
        return qd_no_room(arena, error);
    size_t count = latest->pin_count;
    for (size_t index = 0; index < request->n_tensors; index++) {
        names[index] = request->tensors[index]->name;
        const size_t replaced = qd_names_find(&latest->pin_names, names[index], strlen(names[index]));
        pins[replaced == QD_NO_INDEX ? count++ : replaced] = request->tensors[index];
    }
    QD_TRY(check_names(latest, names, request->n_tensors, arena, error));
    const qd_code code = compile_with_pins(latest, pins, count, arena, next, error);
    return code == QD_INVALID_ARGUMENT ? blame(code, "these pins do not fit the model", error) : code;
}

qd_code qd_edit_unforce(const qd_model *latest, const void *argument, qd_arena *arena, qd_model **next,
                        qd_error *error) {
    const Quantd__V1__UnforceRequest *request = argument;
    const char *const *names = (const char *const *)request->names;
    QD_TRY(check_names(latest, names, request->n_names, arena, error));
    Quantd__V1__Pin **pins = qd_pin_messages(latest, 0, arena);
    if (!pins)
        return qd_no_room(arena, error);
    for (size_t index = 0; index < request->n_names; index++) {
        const size_t pin = qd_find_same_tensor(&latest->pin_names, names[index]);
        if (pin != QD_NO_INDEX)
            pins[pin] = nullptr;
    }
    for (size_t index = 0; index < request->n_names; index++) {
        const size_t wider = qd_find_by_port(&latest->pin_names, names[index]);
        if (wider != QD_NO_INDEX && pins[wider])
            return qd_fail(error, QD_FAILED_PRECONDITION,
                           "\"%.256s\" takes the pin on \"%.256s\", as its other ports do; unforce that name",
                           names[index], pins[wider]->name);
    }
    size_t count = 0;
    for (size_t index = 0; index < latest->pin_count; index++)
        if (pins[index])
            pins[count++] = pins[index];
    const qd_code code = compile_with_pins(latest, pins, count, arena, next, error);
    return code == QD_INVALID_ARGUMENT ? blame(QD_FAILED_PRECONDITION, "entries depend on these pins", error)
                                       : code;
}
