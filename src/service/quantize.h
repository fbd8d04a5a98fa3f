/* Quantize, Dequantize and FakeQuantize. */
#pragma once

#include "service/operation.h"

extern const qd_tensor_handler qd_quantize_handler, qd_dequantize_handler, qd_fake_quantize_handler;
