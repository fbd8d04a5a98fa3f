/* The compressed-tensors format: the forms that a weight can take, its tensors, and quantization_config. */
#pragma once

#include "checkpoint/convert.h"
#include "formats/tensor.h"

/* One of the config's groups. Weights of the same form share one. */
typedef struct qd_form {
    enum {
        QD_PACKED, /* into 32-bit words, row by row */
        QD_INTEGERS,
        QD_FLOATS
    } format;
    enum {
        QD_BY_TENSOR,
        QD_BY_CHANNEL,
        QD_BY_GROUP,
        QD_BY_BLOCK
    } strategy;
    int bits;
    bool is_symmetric; /* so that no zero points are stored */
    bool has_activations;
    int64_t rows, columns; /* of a group or block */
    struct qd_form *next;
} qd_form;

/* Finds the weight's form, or fails with the reason why the format cannot hold it. */
qd_code qd_compressed_form(qd_conversion *conversion, const qd_weight *weight, const qd_plan *plan,
                           const qd_form **form);

/* The tensors that stand for a weight, in this order. A form has only some of the last two. */
enum {
    QD_CODES_PART,
    QD_SCALES_PART,
    QD_SHAPE_PART,
    QD_ZERO_POINTS_PART,
    QD_MOST_PARTS
};

/* Describes them, with only a suffix of the weight's name for a name, and gives their number. */
size_t qd_compressed_parts(const qd_weight *weight, qd_tensor parts[QD_MOST_PARTS]);

/* compressed_config.c */

qd_code qd_compressed_config(const qd_conversion *conversion, qd_buffer *text);
