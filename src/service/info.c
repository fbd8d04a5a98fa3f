#include "service/info.h"

#include "formats/tensor_file.h"
#include "runtime/memory.h"

qd_code qd_get_info(qd_context *context, const void *request, void *reply) {
    (void)request;
    const qd_service *service = context->service;
    Quantd__V1__GetInfoResponse *info = reply;
    info->version = QUANTD_VERSION;
    info->isa = (char *)qd_isa();
    info->workers = service->executor->threads;
    info->memory_in_use_bytes = (int64_t)qd_memory_in_use(service->memory);
    info->limits = QD_NEW(&context->arena, Quantd__V1__Limits, 1);
    if (!info->limits)
        return qd_no_room(&context->arena, &context->error);
    *info->limits = *service->limits;
    info->limits->max_rank = QD_MAX_RANK;
    info->limits->max_tensors = QD_MAX_TENSORS;
    info->limits->max_file_header_bytes = QD_MAX_FILE_HEADER;
    return QD_OK;
}
