/* Turns what an operation gave into the body of the reply, in the format that was asked for. */
#pragma once

#include "formats/message.h"
#include "service/call.h"

qd_code qd_reply_write(qd_call *call);

/* Where a request or reply keeps its `tensors`. */
typedef struct {
    Quantd__V1__Tensor ***items;
    size_t *count;
} qd_tensor_field;

qd_tensor_field qd_tensors_field(ProtobufCMessage *message);
