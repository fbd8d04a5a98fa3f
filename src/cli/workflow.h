/* Forced and copied parameters, as the one-quantize steps of a workflow for ONE's onecc list them. */
#pragma once

#include "cli/cli.h"

typedef struct {
    const char *source, *target;
} qd_copy;

/* Start with the arena of both set. */
typedef struct {
    qd_buffer pins;   /* of Quantd__V1__Pin * */
    qd_buffer copies; /* of qd_copy */
} qd_forcing;

qd_code qd_forcing_add_pin(qd_cli *cli, qd_forcing *forcing, const char *name, const char *scale,
                           const char *zero_point);

/* Reads the steps that --workflow and --step choose, or all. Any that asks for something else is an error. */
qd_code qd_read_workflow(qd_cli *cli, const char *path, qd_forcing *forcing);
