/* Hands tensors to an operation slab by slab. A file's bytes may come in parts of any size: a slab that lies
 * within one part is used where it lies, and only one that spans parts is gathered. */
#pragma once

#include "formats/tensor_file.h"
#include "service/operation.h"

/* Start with the first five set and the rest zero. */
typedef struct {
    qd_flow *flow;
    const qd_tensor_handler *handler;
    const qd_tensor_format *format;
    const Quantd__V1__Tensor *hint;
    int64_t file_size; /* -1 until it is known */

    qd_buffer header;
    bool has_layout, has_begun;
    qd_file_layout layout;
    size_t stated_size;
    struct qd_waiting *waiting; /* for each tensor */
    /* The section that bytes go to now, and how many of them it has had. */
    size_t section, offset;
    bool is_open, is_gathered_whole;
    const qd_plan *cuts;
    /* The range of the section that is being gathered, if `gathered` is not null. */
    uint8_t *gathered;
    size_t gather_begin, gather_end;
} qd_intake;

/* Takes the header's share of the bytes. Once the header is whole, the flow's input is listed. */
qd_code qd_intake_header(qd_intake *intake, uint8_t **bytes, size_t *size);

/* Takes all of the bytes, and may change them. */
qd_code qd_intake_feed(qd_intake *intake, uint8_t *bytes, size_t size);

/* How many of the next bytes would take about as long to feed as to copy. Those are not changed. */
size_t qd_intake_light_bytes(const qd_intake *intake);

/* States the file's size. It is an error if the header says otherwise, now or once it is read. */
qd_code qd_intake_expect(qd_intake *intake, int64_t file_size);

/* Begins the operation and hands it tensors whose elements are all there. */
qd_code qd_intake_buffered(qd_flow *flow, const qd_tensor_handler *handler);
