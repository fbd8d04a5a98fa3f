/* Copied parameters become same_as entries. No operation adds those, so the latest document is fetched,
 * edited and stored with the pins, on condition that it is still the latest. */
#pragma once

#include "cli/workflow.h"

qd_code qd_force_and_copy(qd_cli *cli, const Quantd__V1__ForceRequest *force, const qd_copy *copies,
                          size_t count, Quantd__V1__WriteModelResponse **reply);
