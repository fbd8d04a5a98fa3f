/* What the message formats share: reaching a field's values, and saying where a reader went wrong. */
#pragma once

#include "formats/message.h"
#include "formats/message_limits.h"

typedef ProtobufCFieldDescriptor qd_field;

static inline bool qd_is_list(const qd_field *field) {
    return field->label == PROTOBUF_C_LABEL_REPEATED;
}

static inline bool qd_in_oneof(const qd_field *field) {
    return field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
}

static inline bool qd_is_real(const qd_field *field) {
    return field->type == PROTOBUF_C_TYPE_DOUBLE || field->type == PROTOBUF_C_TYPE_FLOAT;
}

static inline bool qd_is_integer(const qd_field *field) {
    return field->type == PROTOBUF_C_TYPE_INT32 || field->type == PROTOBUF_C_TYPE_INT64;
}

static inline bool qd_is_word(const char *text, size_t length, const char *word) {
    return strlen(word) == length && memcmp(text, word, length) == 0;
}

/* A list's length, or the number of the member that a oneof holds. */
static inline void *qd_field_quantifier(const ProtobufCMessage *message, const qd_field *field) {
    return (char *)message + field->quantifier_offset;
}

/* A field's values lie `size` bytes apart. There are none for an absent message or an unset oneof member. */
typedef struct {
    char *first;
    size_t count, size;
} qd_values;

qd_values qd_field_values(const ProtobufCMessage *message, const qd_field *field);

/* Whether binary and text format write the field: it has presence or elements, or is not zero. */
bool qd_field_is_set(const ProtobufCMessage *message, const qd_field *field);

/* Where a reader is: a chain of fields on its stack. */
typedef struct qd_path {
    const struct qd_path *parent;
    const qd_field *field;
    size_t element; /* its index plus 1, or 0 */
} qd_path;

typedef struct {
    qd_arena *arena;
    qd_error *error;
    const char *text; /* the document, where errors can give a line and column */
    size_t parts;
} qd_reader;

/* Refuses what is too large. The text forms also drop a BOM and refuse UTF-16. */
qd_code qd_reader_open(qd_reader *reader, size_t size);
qd_code qd_reader_open_text(qd_reader *reader, const char **text, size_t *size);

/* Counts one more message or string in a list. */
qd_code qd_reader_count(qd_reader *reader);

/* Fills the error with "line 1, column 9: tensors[0].shape: ...". `at` and `path` may be null. */
[[gnu::format(printf, 4, 5)]] void qd_reader_explain(const qd_reader *reader, const char *at,
                                                     const qd_path *path, const char *format, ...);
#define qd_refuse(...) (qd_reader_explain(__VA_ARGS__), QD_INVALID_ARGUMENT)

/* The start of a user's text, fit to stand in a message: printf("%s", qd_excerpt(text, length).text). */
typedef struct {
    char text[88];
} qd_excerpt_text;

qd_excerpt_text qd_excerpt(const char *text, size_t length);

/* "a whole number from ...", for errors. */
const char *qd_field_wants(const qd_field *field);

/* The field with this name, or with `camel_case` also its JSON name, or null. */
const qd_field *qd_field_find(const ProtobufCMessageDescriptor *type, const char *name, size_t length,
                              bool camel_case);

/* The error for a name that `type` lacks, which lists those that it has. */
void qd_explain_unknown(const qd_reader *reader, const char *at, const qd_path *path,
                        const ProtobufCMessageDescriptor *type, const char *name, size_t length);

/* Where the next value of `path->field` goes: the field itself, or a new element of its list, which only
 * this function may have grown. Refuses a second member of a oneof. */
qd_code qd_field_slot(qd_reader *reader, const char *at, qd_path *path, ProtobufCMessage *message,
                      void **slot);

/* Refuses a string that is not UTF-8 or holds a NUL. */
qd_code qd_check_string(const qd_reader *reader, const char *at, const qd_path *path, const char *text,
                        size_t length);

/* Each stores a number in the field's type, or gives false when that cannot hold it. */
bool qd_store_real(const qd_field *field, double value, void *slot);
bool qd_store_integer(const qd_field *field, int64_t value, void *slot);

/* Reads any value but a message, spelled as in a JSON string or a query parameter. */
qd_code qd_scalar_read(qd_reader *reader, const char *at, const qd_path *path, const char *text,
                       size_t length, void *slot);

/* Appends a number or a bool. `non_finite` spells NaN, infinity and its negative. */
void qd_number_write(const qd_field *field, const void *value, const char *const non_finite[3],
                     qd_buffer *output);
