/* CheckType: between Params and MLIR's notation, by MLIR's rules. */
#pragma once

#include "service/operation.h"

qd_handler qd_check_type;
