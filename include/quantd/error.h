/* Errors. A function that can fail returns a qd_code and, unless that is QD_OK, fills the caller's qd_error.
 */
#ifndef QUANTD_ERROR_H
#define QUANTD_ERROR_H

#define QD_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Constant, name on the wire, HTTP status. */
#define QD_CODES(X)                                       \
    X(QD_OK, "ok", 200)                                   \
    X(QD_INVALID_ARGUMENT, "invalid_argument", 400)       \
    X(QD_UNKNOWN_MEDIA, "invalid_argument", 415)          \
    X(QD_FAILED_PRECONDITION, "failed_precondition", 400) \
    X(QD_NOT_FOUND, "not_found", 404)                     \
    X(QD_ABORTED, "aborted", 409)                         \
    X(QD_RESOURCE_EXHAUSTED, "resource_exhausted", 429)   \
    X(QD_TOO_LARGE, "resource_exhausted", 413)            \
    X(QD_UNAUTHENTICATED, "unauthenticated", 401)         \
    X(QD_PERMISSION_DENIED, "permission_denied", 403)     \
    X(QD_UNAVAILABLE, "unavailable", 503)                 \
    X(QD_DEADLINE_EXCEEDED, "deadline_exceeded", 504)     \
    X(QD_CANCELED, "canceled", 499)                       \
    X(QD_INTERNAL, "internal", 500)

typedef enum {
#define QD_CODE_CONSTANT(constant, name, status) constant,
    QD_CODES(QD_CODE_CONSTANT)
#undef QD_CODE_CONSTANT
} qd_code;

typedef struct {
    qd_code code;
    /* Further lines of a message that lists many things, or NULL. Whoever sets it owns the text. */
    const char *details;
    char message[1024];
} qd_error;

QD_API const char *qd_code_name(qd_code code);
QD_API int qd_code_status(qd_code code);

#ifdef __cplusplus
}
#endif
#endif
