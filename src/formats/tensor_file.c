#include "formats/tensor_file.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used in place, as little-endian");

uint64_t qd_little_endian(const uint8_t *bytes, size_t size) {
    uint64_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

qd_shape qd_stored_shape(const qd_tensor *tensor) {
    if (qd_traits(tensor->dtype)->bits < 8)
        return (qd_shape){.rank = 1, .dims = {(int64_t)qd_tensor_bytes(tensor)}};
    return tensor->shape;
}

qd_code qd_layout_of_one(const Quantd__V1__Tensor *description, qd_arena *arena, qd_file_layout *layout,
                         qd_error *error) {
    QD_TRY(qd_tensors_init(&layout->tensors, 1, arena, error));
    qd_tensor *tensor = layout->tensors.items;
    QD_TRY(qd_tensor_describe(description, arena, tensor, error));
    if (!*tensor->name)
        tensor->name = "tensor";
    layout->section_count = 1;
    layout->sections = QD_NEW(arena, qd_section, 1);
    if (!layout->sections)
        return qd_no_room(arena, error);
    layout->sections->size = qd_tensor_bytes(tensor);
    return QD_OK;
}

static qd_code read_bare(const uint8_t *, size_t, const Quantd__V1__Tensor *hint, qd_arena *arena,
                         qd_file_layout *layout, qd_error *error) {
    if (!*hint->dtype)
        return qd_invalid(error, "bare bytes need a dtype and a shape, such as ?dtype=f32&shape=4096,4096");
    return qd_layout_of_one(hint, arena, layout, error);
}

static qd_code write_bare(const qd_tensors *tensors, qd_arena *, qd_body *body, qd_error *) {
    qd_body_add(body, tensors->items->data);
    return QD_OK;
}

const qd_tensor_format qd_bare = {.read_header = read_bare, .write = write_bare, .holds_one_tensor = true};
