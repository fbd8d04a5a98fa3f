/* The one table of commands, and the functions that it names. */
#pragma once

#include "cli/cli.h"

/* Ends with a row that has no name. */
extern const qd_command qd_commands[];

/* tensors.c, convert.c and type.c */
qd_command_function qd_run_tensors, qd_run_convert, qd_run_type;

/* models_read.c */
qd_command_function qd_run_list, qd_run_get, qd_run_resolve, qd_run_diff, qd_run_check, qd_run_export;

/* models_write.c */
qd_command_function qd_run_put, qd_run_force, qd_run_unforce, qd_run_label, qd_run_unlabel, qd_run_delete;

/* calibrations.c */
qd_command_function qd_run_list_calibrations, qd_run_show, qd_run_solve, qd_run_report;

/* admin.c */
qd_command_function qd_run_serve, qd_run_config_check, qd_run_health, qd_run_info, qd_run_backup,
    qd_run_migrate, qd_run_version;
