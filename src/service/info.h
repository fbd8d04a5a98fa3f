/* GetInfo. */
#pragma once

#include "service/operation.h"

qd_handler qd_get_info;
