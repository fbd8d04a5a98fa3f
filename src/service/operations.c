#include "service/operations.h"

#include "service/info.h"
#include "service/quantize.h"
#include "service/types.h"

#define MESSAGES(request_type, reply_type) \
    .request = &quantd__v1__##request_type##__descriptor, .reply = &quantd__v1__##reply_type##__descriptor

// clang-format off
const qd_operation qd_operations[] = {
    {"Quantize", "POST", "/v1/quantize", "Turn real tensors into codes",
     MESSAGES(quantize_request, quantize_response),
     .reply_kind = QD_REPLY_TENSORS, .is_small = true, .tensor_handler = &qd_quantize_handler},
    {"Dequantize", "POST", "/v1/dequantize", "Turn codes into real tensors",
     MESSAGES(dequantize_request, dequantize_response),
     .reply_kind = QD_REPLY_TENSORS, .is_small = true, .tensor_handler = &qd_dequantize_handler},
    {"FakeQuantize", "POST", "/v1/fake-quantize", "Quantize and dequantize in one pass",
     MESSAGES(quantize_request, quantize_response),
     .reply_kind = QD_REPLY_TENSORS, .is_small = true, .tensor_handler = &qd_fake_quantize_handler},
    {"CheckType", "POST", "/v1/types/check", "Check parameters, and give them as MLIR prints them",
     MESSAGES(check_type_request, check_type_response),
     .is_small = true, .handler = qd_check_type},
    {"GetInfo", "GET", "/v1/info", "Give the version, the kernels and the limits in force",
     MESSAGES(get_info_request, get_info_response),
     .is_small = true, .handler = qd_get_info},
};
// clang-format on

const size_t qd_operation_count = QD_COUNT(qd_operations);

const qd_operation *qd_operation_named(const char *name) {
    for (size_t index = 0; index < qd_operation_count; index++)
        if (strcmp(qd_operations[index].name, name) == 0)
            return &qd_operations[index];
    return NULL;
}
