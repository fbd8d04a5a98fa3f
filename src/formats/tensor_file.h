/* Tensor files: safetensors, npy and bare bytes. Each is a header and then sections of data. Only the header
 * is parsed here; whoever has the bytes that follow hands them on section by section. */
#pragma once

#include "formats/tensor.h"

constexpr int QD_MAX_FILE_HEADER = 64 << 20;

typedef struct {
    size_t size;
    size_t tensor;   /* the index of the tensor that it belongs to */
    qd_array *array; /* null for the tensor's elements; else the scales or zero points that it holds */
} qd_section;

typedef struct {
    qd_tensors tensors;
    qd_section *sections; /* in the file's order, with nothing between them */
    size_t section_count;
    bool is_big_endian, is_column_major;
} qd_file_layout;

typedef struct {
    /* The first bytes of a file, this many, tell the size of its header. null: there is no header. */
    size_t prefix_size;
    qd_code (*measure_header)(const uint8_t *prefix, size_t *size, qd_error *error);
    /* `hint` is the name, dtype and shape that came beside the file. The layout does not point to `header`.
     */
    qd_code (*read_header)(const uint8_t *header, size_t size, const Quantd__V1__Tensor *hint,
                           qd_arena *arena, qd_file_layout *layout, qd_error *error);
    qd_code (*write)(const qd_tensors *tensors, qd_arena *arena, qd_body *body, qd_error *error);
    bool holds_one_tensor; /* and no parameters */
} qd_tensor_format;

extern const qd_tensor_format qd_safetensors, qd_npy, qd_bare;

/* The layout of a file that holds only this tensor. */
qd_code qd_layout_of_one(const Quantd__V1__Tensor *description, qd_arena *arena, qd_file_layout *layout,
                         qd_error *error);

/* The shape that a file gives a tensor: packed codes are one row of bytes. */
qd_shape qd_stored_shape(const qd_tensor *tensor);

/* An unsigned little-endian number of up to 8 bytes. */
uint64_t qd_little_endian(const uint8_t *bytes, size_t size);
