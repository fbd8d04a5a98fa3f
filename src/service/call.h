/* One call of an operation, from the bytes of its request to the bytes of its reply. The server and the
 * command line both go this way. One thread uses a call at a time, and errors are in `context.error`.
 *
 *     init, set..., [feed...], read, run, close
 */
#pragma once

#include "formats/media.h"
#include "service/intake.h"
#include "service/operations.h"

/* How the request and reply are written. */
typedef struct {
    bool is_rpc;             /* whole messages, whatever the row says about REST */
    const qd_media *request; /* null: there is no body */
    const qd_media *reply;
    bool is_gzipped;
    int64_t body_size; /* -1: not known in advance */
} qd_envelope;

typedef struct {
    qd_context context;
    const qd_operation *operation;
    qd_envelope envelope;
    const char *author; /* if it is known who calls, that outranks the request's `author` */
    ProtobufCMessage *request, *reply;
    qd_flow flow; /* of an operation on tensors */
    /* What `run` gives. */
    const char *content_type;
    qd_body body;
    const qd_tensor *lone_tensor; /* of a reply in npy or bare bytes, which cannot describe it in full */
    /* The rest is private. */
    qd_buffer settings;
    Quantd__V1__Tensor hint;
    qd_intake intake;
    qd_spool spool;
    qd_arena overdraft;
    size_t fed, shared_bytes;
    uint8_t *unread;
    size_t unread_size;
} qd_call;

/* Close the call even if this fails. The call must not move. */
qd_code qd_call_init(qd_call *call, const qd_service *service, const qd_operation *operation,
                     const qd_envelope *envelope);
void qd_call_close(qd_call *call);

/* Sets a field of the request, beside those in the body. Both strings must last as long as the call. */
qd_code qd_call_set(qd_call *call, const char *path, const char *value);

/* Whether the body is a tensor file, which may be fed in parts. */
bool qd_call_streams(const qd_call *call);

/* The most bytes that the body may have. */
int64_t qd_call_body_limit(const qd_call *call);

/* Works on the next part of a tensor file. The bytes may be changed, and are not needed afterwards. */
qd_code qd_call_feed(qd_call *call, void *bytes, size_t size);

/* How many of the next bytes would take about as long to feed as to copy. Those are not changed. */
size_t qd_call_light_bytes(const qd_call *call);

/* Decodes the request, given a whole message or the last part of a file, which must last as long as the call.
 */
qd_code qd_call_read(qd_call *call, void *bytes, size_t size);

/* After `read`: the bytes of the request's tensors that lie in shared memory. */
size_t qd_call_shared_bytes(const qd_call *call);

/* After `read`: whether `run` needs no disk, and time only in proportion to the body and those bytes. */
bool qd_call_is_quick(const qd_call *call);

/* Whether the next `feed` or `work` may wait for the store. Of a message, that is known only after `read`. */
bool qd_call_awaits_store(const qd_call *call);

qd_code qd_call_run(qd_call *call);

/* The steps of `run`, for a worker that should not wait for a commit, so that more batches can share one than
 * there are workers. `store` calls `done` at once if the call has no batch, and else on the store's thread.
 */
qd_code qd_call_work(qd_call *call);
void qd_call_store(qd_call *call, void (*done)(void *argument), void *argument);
qd_code qd_call_conclude(qd_call *call);
