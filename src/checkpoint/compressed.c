#include "checkpoint/compressed.h"

#include "checkpoint/roles.h"
#include "export/targets.h"
#include "quant/layout.h"

static qd_code check_module(const qd_conversion *conversion, const qd_weight *weight) {
    qd_error *error = conversion->error;
    if (weight->shape.rank != 2 || !qd_ends_with(weight->name, ".weight") ||
        weight->role == &qd_roles[QD_NORM] || qd_shape_count(&weight->shape) == 0)
        return qd_invalid(error, "compressed-tensors holds only the weights of linear layers");
    if (weight->role == &qd_conv1d)
        return qd_invalid(error, "%s", qd_conv1d.reason);
    if (qd_may_be_tied(&conversion->checkpoint, weight))
        return qd_invalid(error,
                          "the embedding and the output head are tied, so a loader needs them in float");
    if (weight->role == &qd_roles[QD_EMBEDDING])
        return qd_invalid(error, "it is an embedding, which transformers loads only in float");
    const qd_dtype scales = weight->scheme ? weight->scheme->scale_dtype : QD_NO_DTYPE;
    if (scales && scales != weight->dtype && (weight->dtype != QD_F32 || scales == QD_F64))
        return qd_invalid(error, "scale_dtype is %s, but a loader would round the scales to %s",
                          qd_traits(scales)->name, qd_traits(weight->dtype)->name);
    return QD_OK;
}

/* A symmetric scheme does not always give unsigned codes the middle one for a zero point. */
static bool needs_no_zero_points(const qd_weight *weight, const qd_storage *storage) {
    const qd_dtype_traits *codes = qd_traits(storage->dtype);
    if (weight->scheme)
        return codes->is_float || (weight->scheme->symmetric && codes->is_signed);
    const int64_t middle = codes->is_signed ? 0 : (int64_t)1 << (storage->bits - 1);
    for (int64_t index = 0; index < weight->params->count; index++)
        if (qd_params_zero_point(weight->params, index) != middle)
            return false;
    return true;
}

/* A group as wide as the row stays a group, so that it shares the form of its wider neighbours. */
static void find_strategy(const qd_weight *weight, const qd_params *params, qd_form *form) {
    const int64_t *size = weight->shape.dims, *block = params->block_shape.dims;
    const bool has_blocks = params->granularity == QD_SUB_CHANNEL;
    const int64_t rows = !has_blocks ? size[0] / params->count : block[0] ? block[0] : size[0];
    const int64_t columns = has_blocks ? block[1] : 0;
    const bool spans_row = columns == 0 || columns == size[1];
    if (columns && (form->format == QD_FLOATS ? rows > 1 : rows == 1)) {
        form->strategy = rows == 1 ? QD_BY_GROUP : QD_BY_BLOCK;
        form->rows = rows;
        form->columns = columns;
    } else if (spans_row && rows == 1 && params->granularity != QD_PER_TENSOR) {
        form->strategy = QD_BY_CHANNEL;
    } else if (spans_row && rows == size[0]) {
        form->strategy = QD_BY_TENSOR;
    } else {
        form->strategy = QD_BY_BLOCK;
        form->rows = rows;
        form->columns = columns ? columns : size[1];
    }
}

static bool is_same(const qd_form *left, const qd_form *right) {
    return left->format == right->format && left->strategy == right->strategy && left->bits == right->bits &&
           left->is_symmetric == right->is_symmetric && left->has_activations == right->has_activations &&
           left->rows == right->rows && left->columns == right->columns;
}

static qd_code share(qd_conversion *conversion, const qd_form *form, const qd_form **shared) {
    qd_form **link = &conversion->forms;
    while (*link && !is_same(*link, form))
        link = &(*link)->next;
    if (!*link) {
        *link = QD_NEW(conversion->arena, qd_form, 1);
        if (!*link)
            return qd_no_room(conversion->arena, conversion->error);
        **link = *form;
    }
    *shared = *link;
    return QD_OK;
}

qd_code qd_compressed_form(qd_conversion *conversion, const qd_weight *weight, const qd_plan *plan,
                           const qd_form **shared) {
    qd_error *error = conversion->error;
    const qd_target *target;
    QD_TRY(check_module(conversion, weight));
    QD_TRY(qd_target_find("compressed-tensors", &target, error));
    QD_TRY(qd_target_check(
        target, &(qd_subject){weight->name, plan->params, weight->scheme, &weight->shape, true}, error));
    const qd_storage *storage = &plan->params.storage;
    qd_form form = {
        .bits = storage->bits,
        .is_symmetric = needs_no_zero_points(weight, storage),
        .has_activations = conversion->has_dynamic_activations,
    };
    form.format = qd_traits(storage->dtype)->is_float ? QD_FLOATS
                  : form.has_activations              ? QD_INTEGERS
                                                      : QD_PACKED;
    find_strategy(weight, &plan->params, &form);
    if (form.format == QD_INTEGERS && (form.bits != 8 || !form.is_symmetric || form.strategy == QD_BY_GROUP))
        return qd_invalid(error, "dynamic activations need f8E4M3FN weights, or symmetric i8 with no groups");
    if (form.strategy == QD_BY_TENSOR && !form.is_symmetric)
        return qd_invalid(error, "one scale for a whole weight needs symmetric i8 or f8E4M3FN");
    return share(conversion, &form, shared);
}

size_t qd_compressed_parts(const qd_weight *weight, qd_tensor parts[QD_MOST_PARTS]) {
    const qd_form *form = weight->form;
    const int64_t rows = weight->shape.dims[0], columns = weight->shape.dims[1];
    const int64_t groups = form->columns ? columns / form->columns : 1, in_a_word = 32 / form->bits;
    const qd_shape scales = {2, {form->rows ? rows / form->rows : rows, groups}};
    parts[QD_SCALES_PART] =
        (qd_tensor){.name = "_scale",
                    .dtype = weight->dtype,
                    .shape = form->strategy == QD_BY_TENSOR ? (qd_shape){1, {1}} : scales};
    if (form->format != QD_PACKED) {
        const qd_dtype dtype = form->format == QD_FLOATS ? QD_F8E4M3FN : QD_I8;
        parts[QD_CODES_PART] = (qd_tensor){.name = "", .dtype = dtype, .shape = weight->shape};
        return QD_SHAPE_PART;
    }
    parts[QD_CODES_PART] = (qd_tensor){
        .name = "_packed", .dtype = QD_I32, .shape = {2, {rows, qd_divide_up(columns, in_a_word)}}};
    parts[QD_SHAPE_PART] = (qd_tensor){.name = "_shape", .dtype = QD_I64, .shape = {1, {2}}};
    parts[QD_ZERO_POINTS_PART] = (qd_tensor){
        .name = "_zero_point", .dtype = QD_I32, .shape = {2, {qd_divide_up(rows, in_a_word), groups}}};
    return form->is_symmetric ? QD_ZERO_POINTS_PART : QD_MOST_PARTS;
}
