/* Reading what one entry says. */
#include "formats/message.h"
#include "formats/params.h"
#include "models/compiled.h"

#include <math.h>

static bool names_storage(const qd_meta *meta) {
    return meta && (meta->num_bits || meta->range_min || meta->range_max);
}

static int bits_that_hold(int64_t min, int64_t max) {
    for (int bits = 8; bits < 32; bits *= 2) {
        const qd_storage storage = qd_storage_integer(min < 0, bits);
        if (min >= storage.min && max <= storage.max)
            return bits;
    }
    return 32;
}

qd_code qd_read_meta(const qd_meta *meta, qd_storage *storage, qd_error *error) {
    if (!names_storage(meta))
        return QD_OK;
    const int min = meta->range_min, max = meta->range_max;
    if (meta->num_bits < 0 || meta->num_bits > 32)
        return qd_invalid(error, "num_bits is %d; it must be 1 to 32", meta->num_bits);
    if (!min && !max) {
        *storage = qd_storage_integer(true, meta->num_bits);
        return QD_OK;
    }
    if (min >= max)
        return qd_invalid(error, "range_min is %d; it must be below range_max, which is %d", min, max);
    qd_storage read = qd_storage_integer(min < 0, meta->num_bits ? meta->num_bits : bits_that_hold(min, max));
    if (qd_storage_bound(&read, min, max, error) != QD_OK)
        return qd_invalid(error, "the range %d to %d is wider than num_bits, which is %d", min, max,
                          read.bits);
    *storage = read;
    return QD_OK;
}

static qd_code say_type(qd_resolution *says, const qd_mlir_type *type, qd_arena *arena, qd_error *error) {
    QD_TRY(qd_params_check(&type->params, type->params.expressed == QD_F64 ? QD_F64 : QD_F32, error));
    qd_mlir_type *copy = qd_alloc(arena, sizeof *copy);
    if (!copy)
        return qd_no_room(arena, error);
    *copy = *type;
    *says = (qd_resolution){
        .found = true, .type = copy, .params = &copy->params, .entry = says->entry, .pin = says->pin};
    return QD_OK;
}

qd_code qd_say_params(qd_resolution *says, const qd_params *params, qd_arena *arena, qd_error *error) {
    return say_type(says, &(qd_mlir_type){.params = *params}, arena, error);
}

static qd_code read_element(const Mlir__Quant__QuantizationInfo__PerAxisParams *element, qd_profile profile,
                            const qd_storage *storage, double *scale, int64_t *zero_point, qd_error *error) {
    if (!element->params_oneof_case)
        return qd_invalid(error, "it is empty; give min_max or affine_params");
    if (element->params_oneof_case ==
        MLIR__QUANT__QUANTIZATION_INFO__PER_AXIS_PARAMS__PARAMS_ONEOF_AFFINE_PARAMS) {
        *scale = element->affine_params->scale;
        *zero_point = element->affine_params->zero_point;
        return QD_OK;
    }
    const float min = element->min_max->min, max = element->min_max->max;
    if (!isfinite(min) || !isfinite(max))
        return qd_invalid(error, "min_max is %g to %g; both must be finite", min, max);
    if (min > max)
        return qd_invalid(error, "min_max is reversed: min is %g and max is %g", min, max);
    qd_range_params(profile, storage, min, max, scale, zero_point);
    return QD_OK;
}

static qd_code read_params(qd_model *model, const Quantd__V1__Entry *entry, const qd_meta *default_meta,
                           qd_resolution *says, qd_error *error) {
    const size_t count = entry->n_params;
    double *scales = QD_NEW(&model->arena, double, count);
    int64_t *zero_points = QD_NEW(&model->arena, int64_t, count);
    if (!scales || !zero_points)
        return qd_no_room(&model->arena, error);
    const qd_meta *meta = entry->meta ? entry->meta : default_meta;
    qd_params params = {.storage = model->default_storage,
                        .granularity = count > 1 ? QD_PER_AXIS : QD_PER_TENSOR,
                        .axis = count > 1 && meta ? meta->quantize_axis : 0,
                        .count = (int64_t)count,
                        .scales = {QD_F64, scales},
                        .zero_points = {QD_I64, zero_points}};
    QD_TRY_IN(qd_read_meta(entry->meta, &params.storage, error), error, "meta");
    for (size_t index = 0; index < count; index++)
        QD_TRY_IN(read_element(entry->params[index], model->profile, &params.storage, &scales[index],
                               &zero_points[index], error),
                  error, "params[%zu]", index);
    return qd_say_params(says, &params, &model->arena, error);
}

static qd_code read_type(const char *text, qd_arena *arena, qd_resolution *says, qd_error *error) {
    qd_mlir_type type;
    QD_TRY(qd_read_type(text, arena, &type, error));
    return say_type(says, &type, arena, error);
}

static qd_code read_exact(const Quantd__V1__Params *message, qd_arena *arena, qd_resolution *says,
                          qd_error *error) {
    qd_params params;
    QD_TRY(qd_read_params(message, QD_I8, &params, error));
    if (params.granularity == QD_SUB_CHANNEL)
        return qd_invalid(error, "block_shape is given; write parameters with blocks as a type");
    double *scales = QD_NEW(arena, double, message->n_scales);
    int64_t *zero_points = QD_NEW(arena, int64_t, message->n_scales);
    if (!scales || !zero_points)
        return qd_no_room(arena, error);
    for (int64_t index = 0; index < params.count; index++) {
        scales[index] = qd_params_scale(&params, index);
        zero_points[index] = qd_params_zero_point(&params, index);
    }
    params.scales.data = scales;
    params.zero_points.data = zero_points;
    return qd_say_params(says, &params, arena, error);
}

static qd_code read_scheme(const Quantd__V1__Scheme *message, qd_arena *arena, qd_resolution *says,
                           qd_error *error) {
    qd_scheme *scheme = qd_alloc(arena, sizeof *scheme);
    if (!scheme)
        return qd_no_room(arena, error);
    QD_TRY(qd_read_scheme(message, scheme, error));

    /* The message is kept for replies, and its binary form is the way to copy it. */
    qd_buffer bytes = {.arena = arena};
    ProtobufCMessage *copy;
    qd_label storage = qd_storage_text(&scheme->storage);
    Quantd__V1__Scheme filled = *message;
    filled.storage = storage.text;
    qd_binary_write(&filled.base, &bytes);
    QD_TRY(qd_buffer_finish(&bytes, error));
    QD_TRY(qd_binary_read(message->base.descriptor, bytes.data, bytes.size, arena, &copy, error));
    says->found = true;
    says->scheme = scheme;
    says->scheme_message = (const Quantd__V1__Scheme *)copy;
    return QD_OK;
}

static qd_code check_one_thing(const Quantd__V1__Entry *entry, qd_error *error) {
    const struct {
        const char *field;
        bool given;
    } things[] = {
        {"params", entry->n_params}, {"type", *entry->type},       {"scheme", entry->scheme},
        {"skip", entry->skip},       {"same_as", *entry->same_as}, {"bias_of", entry->bias_of},
        {"exact", entry->exact},
    };
    const char *given = nullptr;
    for (size_t index = 0; index < QD_COUNT(things); index++) {
        if (things[index].given && given)
            return qd_invalid(error, "%s and %s are both given; give one", given, things[index].field);
        given = things[index].given ? things[index].field : given;
    }
    if (!given)
        return qd_invalid(error,
                          "it says nothing; give params, type, exact, scheme, skip, same_as or bias_of");
    if (!entry->n_params && entry->meta && (names_storage(entry->meta) || entry->meta->quantize_axis))
        return qd_invalid(error, "meta is given with %s; it goes only with params", given);
    return QD_OK;
}

qd_code qd_read_entry(qd_model *model, const Quantd__V1__Entry *entry, const qd_meta *default_meta,
                      qd_resolution *says, qd_error *error) {
    QD_TRY(check_one_thing(entry, error));
    if (entry->n_params)
        return read_params(model, entry, default_meta, says, error);
    if (*entry->type)
        QD_TRY_IN(read_type(entry->type, &model->arena, says, error), error, "type");
    else if (entry->exact)
        QD_TRY_IN(read_exact(entry->exact, &model->arena, says, error), error, "exact");
    else if (entry->scheme)
        QD_TRY_IN(read_scheme(entry->scheme, &model->arena, says, error), error, "scheme");
    else if (entry->skip)
        says->found = says->skip = true;
    else if (entry->bias_of && (!*entry->bias_of->input || !*entry->bias_of->weight))
        return qd_invalid(error, "bias_of needs both input and weight");
    return QD_OK;
}
