/* What convert prints when it is done: tables of sizes and errors, or JSON with every tensor. */
#pragma once

#include "checkpoint/convert.h"
#include "cli/cli.h"

/* A dry run has no errors to report, and lists every tensor instead. */
qd_code qd_report_conversion(qd_cli *cli, const qd_conversion *conversion, bool is_dry);
