/* Tensors that lie in shared memory. */
#pragma once

#include "service/operation.h"

/* Points the input's tensors at the bytes that their spans name, and adds up how many those are. */
qd_code qd_spans_bind(qd_flow *flow, size_t *shared_bytes);

/* Finds room for a reply's tensor: the output that its request named, or else the spool. */
qd_code qd_place_output(qd_flow *flow, qd_tensor *tensor);
