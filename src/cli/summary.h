/* The closing table of a command on tensors. A summary is a QuantizeResponse without elements or scales. */
#pragma once

#include "cli/client.h"

typedef Quantd__V1__QuantizeResponse qd_summary;

qd_code qd_summarize(qd_cli *cli, const qd_tensors *tensors, qd_summary *summary);

/* Reads it from the file that a daemon sent, or from the headers that came with that. */
qd_code qd_summarize_transfer(qd_cli *cli, qd_client *client, const qd_transfer *transfer,
                              qd_summary *summary);

qd_code qd_print_summary(qd_cli *cli, const qd_summary *summary);
