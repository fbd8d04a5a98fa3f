#include "service/rules.h"

#include "models/registry.h"

static int count_sources(const qd_sources *sources) {
    return !!sources->params + !!*sources->type + !!sources->scheme + !!*sources->model;
}

static const char *source_names(const qd_sources *sources) {
    return sources->direction == QD_DEQUANTIZE ? "params, type and model" : "params, type, scheme and model";
}

static bool has_input_dtype(const qd_sources *sources, const qd_tensor *tensor) {
    const qd_dtype_traits *traits = qd_traits(tensor->dtype);
    return sources->direction == QD_DEQUANTIZE ? traits->is_code : traits->is_real;
}

static bool any_has_params(const qd_tensors *tensors) {
    for (size_t index = 0; index < tensors->count; index++)
        if (tensors->items[index].params)
            return true;
    return false;
}

/* Gives each tensor its own parameters, and lists those that need the request's. */
static size_t list_undecided(const qd_sources *sources, const qd_tensors *tensors, qd_treatment *rules,
                             size_t *undecided) {
    const bool dequantizes = sources->direction == QD_DEQUANTIZE;
    /* A checkpoint holds tensors of other kinds, and so may a Quantize reply that comes back as a request. */
    const bool may_be_mixed =
        tensors->is_checkpoint || (dequantizes && (*sources->model || any_has_params(tensors)));
    /* A fake-quantized file records what was done to it, which is not what its next request asks for. */
    const bool ignores_own = tensors->is_checkpoint && !dequantizes && count_sources(sources) > 0;
    size_t count = 0;
    for (size_t index = 0; index < tensors->count; index++) {
        const qd_tensor *tensor = &tensors->items[index];
        if (may_be_mixed && !has_input_dtype(sources, tensor))
            continue;
        if (tensor->params && !ignores_own)
            rules[index].params = tensor->params;
        else if (!(dequantizes && tensors->is_quantized))
            undecided[count++] = index;
    }
    return count;
}

static qd_code resolve(qd_context *context, const qd_sources *sources, const qd_tensors *tensors,
                       const size_t *undecided, size_t count, qd_rules *rules) {
    qd_arena *arena = &context->arena;
    qd_error *error = &context->error;
    if (!context->service->registry)
        return qd_fail(error, QD_FAILED_PRECONDITION, "model needs a daemon, which keeps the models");
    const qd_model *model;
    QD_TRY(qd_registry_get(context->service->registry, sources->model, arena, &model, error));
    rules->model = qd_model_id(model);
    if (!*sources->profile)
        rules->profile = qd_model_profile(model);

    const char **names = QD_NEW(arena, const char *, count);
    qd_resolution *found = QD_NEW(arena, qd_resolution, count);
    if (!names || !found)
        return qd_no_room(arena, error);
    for (size_t index = 0; index < count; index++)
        names[index] = tensors->items[undecided[index]].name;
    QD_TRY(qd_model_resolve(model, names, count, sources->allow_missing, arena, found, error));
    for (size_t index = 0; index < count; index++) {
        if (found[index].scheme && sources->direction == QD_DEQUANTIZE)
            return qd_invalid(error,
                              "tensor \"%.200s\": the model has a scheme for it and no scales; send the "
                              "params that Quantize answered",
                              names[index]);
        rules->items[undecided[index]] = (qd_treatment){found[index].params, found[index].scheme};
    }
    return QD_OK;
}

/* Reads the request's params, type or scheme. In Dequantize the default storage depends on the codes. */
static qd_code read_rule(qd_context *context, const qd_sources *sources, qd_dtype codes, qd_treatment *rule) {
    qd_error *error = &context->error;
    union {
        qd_mlir_type type;
        qd_scheme scheme;
    } *read = qd_alloc(&context->arena, sizeof *read);
    if (!read)
        return qd_no_room(&context->arena, error);
    *rule = sources->scheme ? (qd_treatment){.scheme = &read->scheme}
                            : (qd_treatment){.params = &read->type.params};
    if (sources->scheme)
        QD_TRY_IN(qd_read_scheme(sources->scheme, &read->scheme, error), error, "scheme");
    else if (sources->params)
        QD_TRY_IN(qd_read_params(sources->params, codes, &read->type.params, error), error, "params");
    else
        QD_TRY_IN(qd_read_type(sources->type, &context->arena, &read->type, error), error, "type");
    return QD_OK;
}

static qd_code share_rule(qd_context *context, const qd_sources *sources, const qd_tensors *tensors,
                          const size_t *undecided, size_t count, qd_treatment *rules) {
    qd_treatment by_codes[QD_DTYPE_COUNT] = {};
    if (count == 0) /* a mistake is an error even where no tensor would meet it */
        return read_rule(context, sources, QD_I32, by_codes);
    for (size_t index = 0; index < count; index++) {
        const qd_dtype dtype = tensors->items[undecided[index]].dtype;
        const qd_dtype codes = sources->params && qd_traits(dtype)->is_code ? dtype : QD_I8;
        if (!by_codes[codes].params && !by_codes[codes].scheme)
            QD_TRY(read_rule(context, sources, codes, &by_codes[codes]));
        rules[undecided[index]] = by_codes[codes];
    }
    return QD_OK;
}

qd_code qd_rules_decide(qd_context *context, const qd_sources *sources, const qd_tensors *tensors,
                        qd_rules *rules) {
    qd_error *error = &context->error;
    if (count_sources(sources) > 1)
        return qd_invalid(error, "more than one of %s is given; give one", source_names(sources));
    *rules = (qd_rules){
        .items = QD_NEW(&context->arena, qd_treatment, tensors->count), .profile = QD_ONNX, .model = ""};
    size_t *undecided = QD_NEW(&context->arena, size_t, tensors->count);
    if (!rules->items || !undecided)
        return qd_no_room(&context->arena, error);
    QD_TRY(qd_read_profile(sources->profile, &rules->profile, error));
    const size_t count = list_undecided(sources, tensors, rules->items, undecided);
    if (*sources->model) {
        const qd_code code = resolve(context, sources, tensors, undecided, count, rules);
        /* A Quantize reply names its model but says all that is needed, so it outlasts that model. */
        const bool is_complete = sources->direction == QD_DEQUANTIZE && count == 0 && *sources->profile;
        return is_complete && (code == QD_NOT_FOUND || !context->service->registry) ? QD_OK : code;
    }
    if (count_sources(sources) == 1)
        return share_rule(context, sources, tensors, undecided, count, rules->items);
    if (count > 0)
        return qd_invalid(error, "tensor \"%.200s\" has no params of its own, and none of %s is given",
                          tensors->items[undecided[0]].name, source_names(sources));
    if (tensors->count > 0 && !any_has_params(tensors) && !tensors->is_quantized)
        return qd_invalid(error, "no tensor has params of its own, and none of %s is given",
                          source_names(sources));
    return QD_OK;
}
