#include "models/registry.h"

#include "formats/message.h"

#include "models/compiled.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unictype.h>
#include <unistr.h>

struct qd_registry {
    qd_store *store;
    qd_cache cache;
};

static bool same_bytes(const qd_model *model, const void *bytes, size_t size) {
    return model->document.size == size && memcmp(model->document.data, bytes, size) == 0;
}

/* Comparing the bytes also finds a number that was given again, by a database that was restored. */
static qd_code check_cached(qd_cache *cache, qd_store *store, const qd_model *model, qd_error *error) {
    char name[QD_MAX_MODEL_NAME + 1];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(model->id, "@"), model->id);
    qd_arena arena = {};
    qd_bytes stored;
    const qd_code code = qd_store_read(store, name, model->version, &arena, &stored, error);
    if (code == QD_NOT_FOUND || (code == QD_OK && !same_bytes(model, stored.data, stored.size)))
        qd_cache_forget(cache, name);
    qd_arena_close(&arena);
    return code == QD_NOT_FOUND ? QD_OK : code;
}

static qd_code check_cache(void *cache, qd_store *store, qd_error *error) {
    qd_arena arena = {};
    qd_model **models;
    size_t count;
    qd_code code = qd_cache_list(cache, &arena, &models, &count, error);
    while (code == QD_OK && count > 0)
        code = check_cached(cache, store, models[--count], error);
    qd_arena_close(&arena);
    return code;
}

static void forget(void *cache, const char *name) {
    qd_cache_forget(cache, name);
}

qd_code qd_registry_open(qd_store_settings settings, size_t cache_bytes, qd_registry **result,
                         qd_error *error) {
    qd_registry *registry = malloc(sizeof *registry);
    if (!registry)
        return qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory for the registry");
    qd_cache_init(&registry->cache, cache_bytes);
    settings.observer = (qd_store_observer){forget, check_cache, &registry->cache};
    const qd_code code = qd_store_open(&settings, &registry->store, error);
    if (code == QD_OK)
        *result = registry;
    else
        free(registry);
    return code;
}

void qd_registry_close(qd_registry *registry) {
    qd_store_close(registry->store);
    qd_cache_close(&registry->cache);
    free(registry);
}

qd_cache_usage qd_registry_cache_usage(qd_registry *registry) {
    return qd_cache_measure(&registry->cache);
}

qd_store *qd_registry_store(const qd_registry *registry) {
    return registry->store;
}

static qd_code check_name(const char *field, const char *name, qd_error *error) {
    const size_t length = strlen(name);
    if (!length || length > QD_MAX_MODEL_NAME)
        return qd_invalid(error, "%s has %zu bytes; it must have 1 to %d", field, length, QD_MAX_MODEL_NAME);
    if (strchr(name, '@'))
        return qd_invalid(error, "%s is \"%s\"; this call takes a bare name, without \"@\"", field, name);
    return QD_OK;
}

qd_code qd_check_model_name(const char *name, qd_error *error) {
    return check_name("model", name, error);
}

qd_code qd_check_label(const char *label, qd_error *error) {
    ucs4_t first;
    if (u8_strmbtouc(&first, (const uint8_t *)label) <= 0 || !uc_is_general_category(first, UC_LETTER))
        return qd_invalid(error, "label is \"%.256s\"; it must start with a letter", label);
    return check_name("label", label, error);
}

static qd_code parse_reference(const char *text, qd_arena *arena, qd_reference *reference, qd_error *error) {
    const char *at = strchrnul(text, '@');
    *reference = (qd_reference){.name = qd_strndup(arena, text, (size_t)(at - text))};
    if (!reference->name)
        return qd_no_room(arena, error);
    QD_TRY(qd_check_model_name(reference->name, error));
    if (!*at++)
        return QD_OK;
    if (*at && !at[strspn(at, "0123456789")]) {
        reference->kind = QD_NUMBERED;
        reference->number = strtoll(at, nullptr, 10);
        return QD_OK;
    }
    reference->kind = QD_LABELLED;
    reference->label = at;
    if (qd_check_label(at, error) != QD_OK)
        return qd_invalid(
            error,
            "model is \"%.600s\"; after \"@\" comes a version number, or a label that starts with a "
            "letter",
            text);
    return QD_OK;
}

/* The stored bytes and their message are needed only until the model is compiled, so they go in `scratch`. */
static qd_code load(qd_registry *registry, const char *name, int64_t version, qd_arena *scratch,
                    qd_arena *arena, qd_model **model, qd_error *error) {
    qd_bytes bytes;
    ProtobufCMessage *document;
    const uint64_t age = registry->cache.age;
    QD_TRY(qd_store_read(registry->store, name, version, scratch, &bytes, error));
    qd_code code =
        qd_binary_read(&quantd__v1__model__descriptor, bytes.data, bytes.size, scratch, &document, error);
    if (code == QD_OK)
        code = qd_model_compile((const Quantd__V1__Model *)document, arena, model, error);
    if (code == QD_INVALID_ARGUMENT) {
        qd_error_prefix(error, "the stored model %s@%" PRId64 " is damaged", name, version);
        code = error->code = QD_INTERNAL;
    }
    QD_TRY(code);
    qd_model_identify(*model, name, version);
    qd_cache_put(&registry->cache, *model, age);
    return QD_OK;
}

/* The model stays valid until the arena closes. It is null if it is not cached. */
static qd_code get_cached(qd_registry *registry, const char *name, int64_t version, qd_arena *arena,
                          qd_model **model, qd_error *error) {
    const char *id = qd_sprintf(arena, "%s@%" PRId64, name, version);
    *model = id ? qd_cache_get(&registry->cache, id) : nullptr;
    if (!id || (*model && !qd_arena_defer(arena, qd_model_release, *model)))
        return qd_no_room(arena, error);
    return QD_OK;
}

static bool cache_is_sound(const qd_registry *registry) {
    return qd_store_state_of(registry->store) != QD_STORE_CATCHING_UP;
}

bool qd_registry_has_at_hand(qd_registry *registry, const char *reference) {
    return cache_is_sound(registry) && qd_cache_has(&registry->cache, reference);
}

static qd_code get(qd_registry *registry, const qd_reference *reference, qd_arena *arena,
                   const qd_model **result, qd_error *error) {
    qd_model *model = nullptr;
    int64_t version = reference->number;
    /* Only the store knows which version is the latest or has a label. */
    const bool starts_with_cache = reference->kind == QD_NUMBERED && cache_is_sound(registry);
    if (starts_with_cache)
        QD_TRY(get_cached(registry, reference->name, version, arena, &model, error));
    if (!model)
        QD_TRY(qd_store_find(registry->store, reference, &version, error));
    if (!starts_with_cache && cache_is_sound(registry))
        QD_TRY(get_cached(registry, reference->name, version, arena, &model, error));
    if (!model) {
        qd_arena scratch = qd_scratch_of(arena);
        const qd_code code = load(registry, reference->name, version, &scratch, arena, &model, error);
        qd_arena_close(&scratch);
        QD_TRY(code);
    }
    *result = model;
    return QD_OK;
}

qd_code qd_registry_get(qd_registry *registry, const char *reference, qd_arena *arena, const qd_model **model,
                        qd_error *error) {
    qd_reference parsed;
    QD_TRY(parse_reference(reference, arena, &parsed, error));
    return get(registry, &parsed, arena, model, error);
}

static qd_code try_write(qd_registry *registry, const qd_write *write, qd_arena *arena,
                         const qd_model **model, qd_error *error) {
    const qd_model *latest = nullptr;
    const qd_code found = get(registry, &(qd_reference){.name = write->name}, arena, &latest, error);
    if (found != QD_NOT_FOUND || !write->creates)
        QD_TRY(found);
    const int64_t basis = latest ? latest->version : 0;
    QD_TRY(qd_check_if_version(write->name, write->if_version, basis, error));

    qd_model *next;
    QD_TRY(write->edit(latest, write->argument, arena, &next, error));
    if (latest && same_bytes(latest, next->document.data, next->document.size)) {
        *model = latest;
        return QD_OK;
    }
    QD_TRY(qd_arena_proceed(arena, error));
    int64_t version;
    const uint64_t age = registry->cache.age;
    QD_TRY(qd_store_append(registry->store, write->name, &basis, next->document, write->author, &version,
                           error));
    qd_model_identify(next, write->name, version);
    qd_cache_put(&registry->cache, next, age);
    *model = next;
    return QD_OK;
}

qd_code qd_registry_write(qd_registry *registry, const qd_write *write, qd_arena *arena,
                          const qd_model **model, qd_error *error) {
    QD_TRY(qd_check_model_name(write->name, error));
    if (strlen(write->author) > QD_MAX_AUTHOR)
        return qd_invalid(error, "author has %zu bytes; the most is %d", strlen(write->author),
                          QD_MAX_AUTHOR);
    if (write->if_version && *write->if_version < 0)
        return qd_invalid(error, "if_version is %" PRId64 "; it must be 0 or more", *write->if_version);

    /* An arena for the attempt, so that those that lose a race leave nothing behind. */
    qd_arena *attempt = QD_NEW(arena, qd_arena, 1);
    if (!attempt || !qd_scratch_within(arena, attempt))
        return qd_no_room(arena, error);
    for (;;) {
        const qd_code code = try_write(registry, write, attempt, model, error);
        if (code != QD_ABORTED || write->if_version)
            return code;
        qd_arena_close(attempt);
    }
}
