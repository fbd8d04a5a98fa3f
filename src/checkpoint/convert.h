/* Converting a checkpoint: first what becomes of each tensor is chosen, which reads no data, and then the
 * files are written. Everything lives in the conversion's arena. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "models/model.h"

typedef struct {
    qd_checkpoint checkpoint;
    bool is_compressed_tensors; /* otherwise plain safetensors, as Quantize answers */
    bool has_dynamic_activations;
    /* One of these two. Choosing may make the scheme's groups smaller. */
    const qd_model *rules;
    qd_scheme *scheme;
    const char *model; /* the exact version that the rules are, or "" */
    qd_profile profile;
    bool nan_is_zero;
    struct qd_form *forms; /* in compressed-tensors: a list of those in use */
    qd_arena *arena;
    qd_error *error;
} qd_conversion;

/* choose.c */

/* Gives each tensor a scheme, parameters or a reason, and its size in the output. */
qd_code qd_conversion_choose(qd_conversion *conversion);

/* The plan of a tensor that is to be quantized. */
qd_code qd_weight_plan(const qd_conversion *conversion, const qd_weight *weight, qd_plan *plan);

/* write.c */

/* Where the files go. One is open at a time. `name` is within the output folder. */
typedef struct qd_sink {
    qd_code (*make_folder)(struct qd_sink *sink, const char *name);
    qd_code (*open)(struct qd_sink *sink, const char *name, qd_file *file);
    void (*progress)(struct qd_sink *sink, size_t done, size_t total); /* in bytes of input */
} qd_sink;

static inline bool qd_writes_folder(const qd_conversion *conversion) {
    return conversion->checkpoint.is_folder || conversion->is_compressed_tensors;
}

/* Writes every file, and fills in each tensor's tally. */
qd_code qd_conversion_write(qd_conversion *conversion, qd_executor *executor, qd_sink *sink);
