#include "cli/copies.h"

#include "cli/client.h"
#include "models/compiled.h"

typedef struct {
    qd_cli *cli;
    qd_client *client;
    const Quantd__V1__GetModelResponse *latest;
    Quantd__V1__Model *document;
    qd_names listed, entries, resolved;
    Quantd__V1__ResolvedTensor **resolutions;
} editor;

static void add_name(qd_names *names, const char *name, size_t index) {
    qd_names_add(names, name, strlen(name), index);
}

/* A copy of a list of messages with room for `more`, or null. */
static void *with_room(const void *list, size_t count, size_t more, qd_arena *arena) {
    void *longer = QD_NEW(arena, void *, count + more);
    return longer && count ? memcpy(longer, list, count * sizeof(void *)) : longer;
}

static qd_code index_document(editor *state) {
    const Quantd__V1__Model *document = state->document;
    QD_TRY(qd_names_init(&state->listed, document->n_tensors, state->cli->arena, state->cli->error));
    QD_TRY(qd_names_init(&state->entries, document->n_entries, state->cli->arena, state->cli->error));
    for (size_t index = 0; index < document->n_tensors; index++)
        add_name(&state->listed, document->tensors[index]->name, index);
    for (size_t index = 0; index < document->n_entries; index++)
        if (document->entries[index]->name_oneof_case == QUANTD__V1__ENTRY__NAME_ONEOF_NAME)
            add_name(&state->entries, document->entries[index]->name, index);
    return QD_OK;
}

/* As in Force, a tensor exists if the document lists it or, where there is no list, if it resolves. */
static qd_code resolve(editor *state, char **names, size_t count) {
    Quantd__V1__ResolveRequest request = QUANTD__V1__RESOLVE_REQUEST__INIT;
    Quantd__V1__ResolveResponse *reply;
    request.model = state->latest->model;
    request.names = names;
    request.n_names = count;
    request.allow_missing = state->document->n_tensors > 0;
    QD_TRY(qd_client_call(state->client, "Resolve", &request, &reply));
    for (size_t index = 0; request.allow_missing && index < count; index++)
        if (qd_find_same_tensor(&state->listed, names[index]) == QD_NO_INDEX)
            return qd_fail(state->cli->error, QD_NOT_FOUND, "Tensor does not exist: %s.", names[index]);
    QD_TRY(qd_names_init(&state->resolved, reply->n_tensors, state->cli->arena, state->cli->error));
    for (size_t index = 0; index < reply->n_tensors; index++)
        add_name(&state->resolved, reply->tensors[index]->name, index);
    state->resolutions = reply->tensors;
    return QD_OK;
}

static qd_code resolve_all(editor *state, const Quantd__V1__ForceRequest *force, const qd_copy *copies,
                           size_t count) {
    char **names = QD_NEW(state->cli->arena, char *, force->n_tensors + 2 * count), **next = names;
    if (!names)
        return qd_cli_no_room(state->cli);
    for (size_t index = 0; index < force->n_tensors; index++)
        *next++ = force->tensors[index]->name;
    for (size_t index = 0; index < count; index++) {
        *next++ = (char *)copies[index].source;
        *next++ = (char *)copies[index].target;
    }
    return resolve(state, names, (size_t)(next - names));
}

static const Quantd__V1__ResolvedTensor *resolution_of(const editor *state, const char *name) {
    const size_t index = qd_names_find(&state->resolved, name, strlen(name));
    return index == QD_NO_INDEX ? nullptr : state->resolutions[index];
}

static const char *storage_of(const Quantd__V1__ResolvedTensor *tensor) {
    if (tensor->scheme)
        return *tensor->scheme->storage ? tensor->scheme->storage : "i8";
    return tensor->params ? tensor->params->storage : "skipped";
}

static qd_code check_copy(const editor *state, const qd_copy *copy) {
    const Quantd__V1__ResolvedTensor *source = resolution_of(state, copy->source);
    const Quantd__V1__ResolvedTensor *target = resolution_of(state, copy->target);
    qd_error *error = state->cli->error;
    if (target && strcmp(target->source, "forced") == 0)
        return qd_fail(error, QD_FAILED_PRECONDITION, "its pin would outrank the copy; unforce it first");
    if (source && target && strcmp(storage_of(source), storage_of(target)) != 0)
        return qd_fail(error, QD_FAILED_PRECONDITION,
                       "it is %s and \"%.256s\" is %s; ONE would keep its type, but same_as takes that too",
                       storage_of(target), copy->source, storage_of(source));
    return QD_OK;
}

static qd_code add_copies(editor *state, const qd_copy *copies, size_t count) {
    Quantd__V1__Model *document = state->document;
    Quantd__V1__Entry **added = qd_messages_new(&quantd__v1__entry__descriptor, count, state->cli->arena);
    document->entries = with_room(document->entries, document->n_entries, count, state->cli->arena);
    if (!added || !document->entries)
        return qd_cli_no_room(state->cli);
    for (size_t index = 0; index < count; index++) {
        const char *target = copies[index].target;
        QD_TRY_IN(check_copy(state, &copies[index]), state->cli->error, "cannot copy to \"%s\"", target);
        const size_t old = qd_find_same_tensor(&state->entries, target);
        added[index]->name_oneof_case = QUANTD__V1__ENTRY__NAME_ONEOF_NAME;
        added[index]->name = old == QD_NO_INDEX ? (char *)target : document->entries[old]->name;
        added[index]->same_as = (char *)copies[index].source;
        document->entries[old == QD_NO_INDEX ? document->n_entries++ : old] = added[index];
    }
    return QD_OK;
}

static qd_code add_pins(editor *state, const Quantd__V1__ForceRequest *force) {
    Quantd__V1__Model *document = state->document;
    qd_names pinned;
    QD_TRY(qd_names_init(&pinned, document->n_forced, state->cli->arena, state->cli->error));
    for (size_t index = 0; index < document->n_forced; index++)
        add_name(&pinned, document->forced[index]->name, index);
    document->forced = with_room(document->forced, document->n_forced, force->n_tensors, state->cli->arena);
    if (!document->forced)
        return qd_cli_no_room(state->cli);
    for (size_t index = 0; index < force->n_tensors; index++) {
        Quantd__V1__Pin *pin = force->tensors[index];
        const size_t old = qd_names_find(&pinned, pin->name, strlen(pin->name));
        document->forced[old == QD_NO_INDEX ? document->n_forced++ : old] = pin;
    }
    return QD_OK;
}

qd_code qd_force_and_copy(qd_cli *cli, const Quantd__V1__ForceRequest *force, const qd_copy *copies,
                          size_t count, Quantd__V1__WriteModelResponse **reply) {
    editor state = {.cli = cli};
    Quantd__V1__GetModelRequest get = QUANTD__V1__GET_MODEL_REQUEST__INIT;
    get.model = force->model;
    QD_TRY(qd_client_open(cli, &state.client));
    QD_TRY(qd_client_call(state.client, "GetModel", &get, &state.latest));
    state.document = state.latest->document;
    if (!state.document)
        return qd_fail(cli->error, QD_INTERNAL, "the daemon sent no document");
    QD_TRY(index_document(&state));
    QD_TRY(resolve_all(&state, force, copies, count));
    QD_TRY(add_copies(&state, copies, count));
    QD_TRY(add_pins(&state, force));

    Quantd__V1__PutModelRequest put = QUANTD__V1__PUT_MODEL_REQUEST__INIT;
    put.model = force->model;
    put.author = force->author;
    put.document = state.document;
    put.has_if_version_case = QUANTD__V1__PUT_MODEL_REQUEST__HAS_IF_VERSION_IF_VERSION;
    put.if_version = state.latest->version;
    if (force->has_if_version_case && force->if_version != put.if_version)
        return qd_fail(cli->error, QD_ABORTED, "--if-version is %lld, but the latest version is %s",
                       (long long)force->if_version, state.latest->model);
    return qd_client_call(state.client, "PutModel", &put, reply);
}
