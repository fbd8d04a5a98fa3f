/* Lists what a model folder holds beside its weights, and decides which of it a converted one needs. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Fills in `extras`, once the shards are known. */
qd_code qd_list_extras(qd_checkpoint *checkpoint, qd_arena *arena, qd_error *error);
