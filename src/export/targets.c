#include "export/targets.h"

#include <inttypes.h>

/* A layout in the terms that runtimes use. Blocks that amount to something simpler count as that. */
typedef struct {
    enum {
        TENSOR,
        CHANNELS,
        GROUPS, /* blocks along `axis`, for each index of the other axes */
        TILES
    } kind;
    int axis;
    int short_axis; /* one that its blocks do not divide, or -1 */
} layout;

struct qd_target {
    const char *name;
    const char *storage_types; /* as listed in a message, or null for any */
    qd_code (*check)(const qd_subject *subject, const layout *form, qd_error *error);
};

static layout layout_of(const qd_subject *subject) {
    const qd_params *params = &subject->params;
    layout form = {.kind = params->granularity == QD_PER_AXIS ? CHANNELS : TENSOR,
                   .axis = params->axis,
                   .short_axis = -1};
    if (params->granularity != QD_SUB_CHANNEL)
        return form;
    int cut = 0, wide = 0, cut_axis = 0, wide_axis = 0;
    for (int axis = 0; axis < params->block_shape.rank; axis++) {
        const int64_t block = params->block_shape.dims[axis],
                      size = subject->shape ? subject->shape->dims[axis] : 0;
        if (block && block != size) {
            cut++;
            cut_axis = axis;
        }
        if (block != 1 && size != 1) {
            wide++;
            wide_axis = axis;
        }
        if (block && size % block)
            form.short_axis = axis;
    }
    const bool by_channel = cut == 1 && params->block_shape.dims[cut_axis] == 1;
    form.kind = !cut ? TENSOR : by_channel ? CHANNELS : wide <= 1 ? GROUPS : TILES;
    form.axis = by_channel || !wide ? cut_axis : wide_axis;
    return form;
}

static bool is_float(const qd_storage *storage) {
    return qd_traits(storage->dtype)->is_float;
}

static bool is_signed(const qd_storage *storage) {
    return qd_traits(storage->dtype)->is_signed;
}

/* Whether every zero point is the middle code, which is 0 for a signed type. */
static bool is_symmetric(const qd_subject *subject) {
    const qd_params *params = &subject->params;
    if (subject->scheme)
        return subject->scheme->symmetric || is_float(&params->storage);
    const int64_t middle = is_signed(&params->storage) ? 0 : (int64_t)1 << (params->storage.bits - 1);
    for (int64_t index = 0; index < params->count; index++)
        if (qd_zero_points_of(params)[index] != middle)
            return false;
    return true;
}

static qd_code need_symmetric(const qd_subject *subject, const char *what, qd_error *error) {
    if (is_symmetric(subject))
        return QD_OK;
    return qd_invalid(error, "%s %s must be symmetric, with zero point 0",
                      qd_storage_text(&subject->params.storage).text, what);
}

qd_code qd_need_full_range(const qd_storage *storage, qd_error *error) {
    const qd_storage full = qd_storage_integer(is_signed(storage), storage->bits);
    if (is_float(storage) || (storage->min <= full.min + 1 && storage->max == full.max))
        return QD_OK;
    return qd_invalid(error,
                      "it saturates to the whole of %s, and cannot hold the bounds %" PRId64 " to %" PRId64,
                      qd_storage_text(storage).text, storage->min, storage->max);
}

static qd_code need_whole_blocks(const qd_subject *subject, const layout *form, qd_error *error) {
    if (form->short_axis < 0)
        return QD_OK;
    return qd_invalid(error, "blocks of %" PRId64 " must divide axis %d of shape %s",
                      subject->params.block_shape.dims[form->short_axis], form->short_axis,
                      qd_shape_text(subject->shape).text);
}

static qd_code need_no_tiles(const qd_subject *subject, const layout *form, qd_error *error) {
    if (form->kind != TILES)
        return QD_OK;
    return qd_invalid(error,
                      "block_shape %s makes tiles; its blocks lie along one axis, with size 1 on the others",
                      qd_shape_text(&subject->params.block_shape).text);
}

static qd_code need_no_f64(const qd_subject *subject, qd_error *error) {
    return subject->params.expressed == QD_F64 ? qd_invalid(error, "it cannot quantize f64") : QD_OK;
}

/* QuantizeLinear and DequantizeLinear. Weights are stored as codes, so only activations are saturated. */
static qd_code check_onnx(const qd_subject *subject, const layout *form, qd_error *error) {
    QD_TRY(need_no_f64(subject, error));
    QD_TRY(need_no_tiles(subject, form, error));
    if (subject->params.storage.bits == 32)
        QD_TRY(need_symmetric(subject, "tensors", error));
    return form->kind == TENSOR && !subject->is_weight ? qd_need_full_range(&subject->params.storage, error)
                                                       : QD_OK;
}

/* The blockwise form of FULLY_CONNECTED. */
static qd_code check_tflite_groups(const qd_subject *subject, const layout *form, qd_error *error) {
    if (subject->params.storage.bits != 4 || subject->params.block_shape.rank != 2 || form->axis != 1)
        return qd_invalid(error, "it has blocks only for i4 weights of rank 2, along the last axis");
    return need_whole_blocks(subject, form, error);
}

/* The LiteRT quantization specification. Only weights and biases have more than one scale. */
static qd_code check_tflite(const qd_subject *subject, const layout *form, qd_error *error) {
    const qd_storage *storage = &subject->params.storage;
    QD_TRY(need_no_f64(subject, error));
    QD_TRY(need_no_tiles(subject, form, error));
    if (form->kind == GROUPS)
        QD_TRY(check_tflite_groups(subject, form, error));
    if (!is_signed(storage) && form->kind != TENSOR)
        return qd_invalid(error, "u8 must be per-tensor; per-axis weights are i8");
    if (storage->bits != 8)
        return need_symmetric(subject, "tensors", error);
    if (!is_signed(storage) || (form->kind == TENSOR && !subject->is_weight))
        return qd_need_full_range(storage, error);
    QD_TRY(need_symmetric(subject, "weights", error));
    return storage->min < -127 ? qd_invalid(error, "i8 weights must have the narrow range, -127 to 127")
                               : QD_OK;
}

static qd_code check_mlir(const qd_subject *subject, const layout *form, qd_error *error) {
    qd_params params = subject->params;
    if (!subject->scheme)
        return qd_mlir_verify(&params, subject->shape, error);
    if (is_float(&params.storage))
        return qd_invalid(error, "it has no spelling for %s", qd_storage_text(&params.storage).text);
    return need_whole_blocks(subject, form, error);
}

/* The formats of the compressed-tensors package that vLLM runs. */
static qd_code check_compressed_tensors(const qd_subject *subject, const layout *form, qd_error *error) {
    const qd_storage *storage = &subject->params.storage;
    QD_TRY(need_no_f64(subject, error));
    QD_TRY(qd_need_full_range(storage, error));
    const bool is_weight = form->kind != TENSOR || subject->is_weight || strstr(subject->name, "weight");
    if (is_weight && subject->shape && subject->shape->rank != 2)
        return qd_invalid(error, "it holds only weights of rank 2, and this has the shape %s",
                          qd_shape_text(subject->shape).text);
    if (form->kind == CHANNELS && form->axis != 0 && form->axis != -2)
        return qd_invalid(error, "channels must lie along axis 0, not %d", form->axis);
    if (form->kind == GROUPS && form->axis != 1)
        return qd_invalid(error, "groups must lie along axis 1, not %d", form->axis);
    if (form->kind == (is_float(storage) ? GROUPS : TILES))
        return qd_invalid(error, "groups are for integers only, and tiles for f8E4M3FN only");
    if (form->kind == TENSOR && (storage->bits != 8 || (is_weight && !is_symmetric(subject))))
        return qd_invalid(error,
                          "one scale for a whole weight needs symmetric 8-bit codes; use channels or groups");
    return need_whole_blocks(subject, form, error);
}

static const qd_target targets[] = {
    {"onnx", "i2, u2, i4, u4, i8, u8, i16, u16, i32, f8E4M3FN, f8E5M2", check_onnx},
    {"tflite", "i4, i8, u8, i16, i32", check_tflite},
    {"mlir", nullptr, check_mlir},
    {"compressed-tensors", "i4, u4, i8, u8, f8E4M3FN", check_compressed_tensors},
};

qd_code qd_target_find(const char *name, const qd_target **target, qd_error *error) {
    for (*target = targets; *target < targets + QD_COUNT(targets); (*target)++)
        if (strcmp((*target)->name, name) == 0)
            return QD_OK;
    return qd_invalid(error, "target is \"%.64s\"; it must be onnx, tflite, mlir or compressed-tensors",
                      name);
}

bool *qd_find_weights(const qd_model *model, qd_arena *arena) {
    bool *is_weight = QD_NEW(arena, bool, model->rule_count);
    for (size_t index = 0; is_weight && index < model->rule_count; index++)
        if (model->rules[index].sources[1].entry != QD_NO_INDEX)
            is_weight[model->rules[index].sources[1].entry] = true;
    return is_weight;
}

static bool lists(const char *list, const char *word) {
    const size_t length = strlen(word);
    for (const char *at = list; (at = strstr(at, word)); at++)
        if (at[length] == ',' || !at[length])
            return true;
    return false;
}

static qd_code check(const qd_target *target, const qd_subject *subject, qd_error *error) {
    const qd_label storage = qd_storage_text(&subject->params.storage);
    if (target->storage_types && !lists(target->storage_types, storage.text))
        return qd_invalid(error, "storage is %s; it must be one of %s", storage.text, target->storage_types);
    const layout form = layout_of(subject);
    return target->check(subject, &form, error);
}

qd_code qd_target_check(const qd_target *target, const qd_subject *subject, qd_error *error) {
    QD_TRY_IN(check(target, subject, error), error, "%s cannot run this", target->name);
    return QD_OK;
}
