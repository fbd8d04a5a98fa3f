/* The operations of the model registry. */
#pragma once

#include "service/operation.h"

/* models_write.c */
qd_handler qd_put_model, qd_force, qd_unforce, qd_delete_model, qd_set_label, qd_delete_label;

/* models_read.c */
qd_handler qd_get_model, qd_resolve, qd_diff, qd_check_model, qd_export_model;

/* lists.c */
qd_handler qd_list_models, qd_list_versions;
