/* What a module is for, as far as its name tells. A checkpoint does not show its modules' classes, so this
 * follows the names that transformers gives them. */
#pragma once

#include "checkpoint/checkpoint.h"

#define QD_EXPERTS ".experts." /* in the name of each expert's layers */

enum {
    QD_NORM,
    QD_EMBEDDING,
    QD_TOWER,
    QD_HEAD,
    QD_ROUTER,
    QD_ROLE_COUNT
};

typedef struct qd_role {
    const char *reason;
    const char *pattern; /* on a module's name; PCRE2 and Python read it alike */
    bool is_linear;
} qd_role;

extern const qd_role qd_roles[QD_ROLE_COUNT], qd_conv1d;

/* Gives each matrix its role. That of an ordinary layer is null. */
qd_code qd_assign_roles(qd_checkpoint *checkpoint, qd_arena *arena, qd_error *error);

/* The length of "a.b" in "a.b.weight", or of the whole of a name that has no such ending. */
size_t qd_module_length(const char *name);

/* Whether the tensor may also serve as the other end of the model. */
bool qd_may_be_tied(const qd_checkpoint *checkpoint, const qd_weight *weight);

/* The first tensor of the set that vLLM fuses this one into, such as q_proj for v_proj, or null. */
qd_weight *qd_fused_leader(const qd_checkpoint *checkpoint, const qd_weight *weight);
