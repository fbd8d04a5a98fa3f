/* All of libquantd. */
#ifndef QUANTD_QUANTD_H
#define QUANTD_QUANTD_H

#include <quantd/mlir.h>
#include <quantd/quantize.h>
#include <quantd/summary.h>

#endif
