/* The inside of a compiled model, for the code that builds, compares, checks and exports models.
 * Everything lives in the model's own arena, which the last reference closes. */
#pragma once

#include "models/faults.h"
#include "models/limits.h"
#include "models/model.h"
#include "models/regexes.h"
#include "store/store.h"

#include <stdatomic.h>

/* All parameters in a model hold doubles and int64_t, aligned. */
static inline const double *qd_scales_of(const qd_params *params) {
    return params->scales.data;
}

static inline const int64_t *qd_zero_points_of(const qd_params *params) {
    return params->zero_points.data;
}

/* An entry, with its references followed. */
typedef struct {
    const char *name; /* or the pattern */
    bool is_regex;
    qd_resolution says; /* before any pin on the name itself; not `found` while the entry is unread or bad */
    struct {
        size_t entry, pin; /* or QD_NO_INDEX */
    } sources[2];          /* what same_as or bias_of draws on; the weight is second */
} qd_rule;

typedef struct {
    const char *name;
    double scale;
    int64_t zero_point;
    size_t entry; /* of the pin's own name, or QD_NO_INDEX */
} qd_pin;

typedef struct {
    const char *name;
    qd_dtype dtype;
    bool has_shape; /* false for a bare name */
    qd_shape shape;
} qd_listed_tensor;

/* The tensors that a model really has. */
typedef struct {
    qd_listed_tensor *items;
    size_t count;
    qd_names names;
} qd_tensor_list;

typedef struct {
    qd_heap base;
    qd_arena *arena, *payer; /* the model's, and that of the request which compiles it */
} qd_model_heap;

struct qd_model {
    atomic_size_t references;
    qd_model_heap heap;
    qd_arena arena;
    char id[QD_MAX_MODEL_NAME + sizeof "@9223372036854775807"];
    int64_t version;
    qd_bytes document; /* in binary; equal documents have equal bytes */
    qd_profile profile;
    qd_storage default_storage;
    qd_rule *rules;
    qd_pin *pins;
    Quantd__V1__Pin **pin_messages; /* for the reply to a write, which must not fail once that is stored */
    size_t rule_count, pin_count;
    qd_names rule_names, pin_names;
    qd_regexes regexes;
    qd_tensor_list tensors;
};

/* An upper bound on the names and patterns that a model mentions. */
static inline size_t qd_model_mentions(const qd_model *model) {
    return model->rule_count + model->pin_count + model->tensors.count;
}

/* compile.c */

/* Checks a document whole. The model has no id yet, and one reference, which `arena` drops. */
qd_code qd_model_compile(const Quantd__V1__Model *document, qd_arena *arena, qd_model **model,
                         qd_error *error);
void qd_model_identify(qd_model *model, const char *name, int64_t version);
void qd_model_retain(qd_model *model);
void qd_model_release(void *model);
size_t qd_model_bytes(const qd_model *model);

qd_code qd_check_tensor_name(const char *name, qd_error *error);
qd_code qd_read_tensor_list(Quantd__V1__TensorInfo *const *messages, size_t count, qd_arena *arena,
                            qd_tensor_list *list, qd_faults *faults, qd_error *error);

/* entry.c */

typedef Mlir__Quant__QuantizationInfo__Metadata qd_meta;

/* Leaves `*storage` as it is where `meta` is null or names none. */
qd_code qd_read_meta(const qd_meta *meta, qd_storage *storage, qd_error *error);

/* Reads what an entry says into the model's arena. An entry that refers to others is only checked. */
qd_code qd_read_entry(qd_model *model, const Quantd__V1__Entry *entry, const qd_meta *default_meta,
                      qd_resolution *says, qd_error *error);

/* Makes `says` hold a copy of `params`. */
qd_code qd_say_params(qd_resolution *says, const qd_params *params, qd_arena *arena, qd_error *error);

/* references.c */

/* Fills in the rules of same_as and bias_of entries. */
qd_code qd_follow_references(qd_model *model, const Quantd__V1__Model *document, qd_matcher *matcher,
                             qd_faults *faults, qd_error *error);

/* resolve.c */

/* The length of a name without its port: 2 for "op:1", and for "op". */
size_t qd_name_stem(const char *name, size_t length);

/* `op:1` takes `op:1`, else `op`; `op` takes `op`, else `op:0`. The name has passed qd_check_tensor_name. */
size_t qd_find_by_port(const qd_names *names, const char *name);

/* As that, but only among names of one and the same tensor: `op` and `op:0`. */
size_t qd_find_same_tensor(const qd_names *names, const char *name);

/* Sets `*entry` to the entry that decides a name, pins aside, or to QD_NO_INDEX. */
qd_code qd_find_entry(const qd_model *model, const char *name, qd_matcher *matcher, size_t *entry,
                      qd_error *error);

/* The two halves of resolving: the first finds `entry` and `pin`, and the second, which needs that entry's
 * rule to be complete, fills in the rest. */
qd_code qd_locate(const qd_model *model, const char *name, qd_matcher *matcher, qd_resolution *result,
                  qd_error *error);
qd_code qd_evaluate(const qd_model *model, qd_resolution *result, qd_arena *arena, qd_error *error);

/* Both halves, for one name. What a pin needs is taken from the matcher's arena. */
qd_code qd_resolve_name(const qd_model *model, const char *name, qd_matcher *matcher, qd_resolution *result,
                        qd_error *error);

/* Whether a tensor can be pinned: it is listed or, where there is no list, an entry decides it. */
qd_code qd_tensor_exists(const qd_model *model, const char *name, qd_matcher *matcher, bool *exists,
                         qd_error *error);

/* describe.c */

/* Works out `params_message` and `type_text`. */
qd_code qd_describe_params(qd_resolution *says, qd_arena *arena, qd_error *error);

/* missing.c */

/* Start with `qd_missing missing = {.model = model, .faults.lines.arena = arena}`. */
typedef struct {
    const qd_model *model;
    qd_faults faults;
    size_t searched; /* the work that has gone into finding near names */
} qd_missing;

void qd_missing_add(qd_missing *missing, const char *name);

/* QD_OK if no name was added, or else QD_NOT_FOUND with a line for each. */
qd_code qd_missing_finish(qd_missing *missing, qd_error *error);
