/* Messages from protobuf's text format, as protoc reads it. Each function starts at a token and ends at the
 * next. */
#include "formats/fields.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <strings.h>
#include <unistr.h>

typedef struct {
    qd_reader reader;
    const char *at, *end;
    qd_buffer token; /* the string or number being read */
    bool has_brace_in_comment;
} parser;

/* NUL past the end. */
static int peek(const parser *input, size_t ahead) {
    return ahead < (size_t)(input->end - input->at) ? (unsigned char)input->at[ahead] : 0;
}

/* To protoc a lone CR ends no comment, which would silently drop the rest of a file with such line ends. */
static void advance(parser *input, size_t length) {
    input->at += length;
    for (bool in_comment = false; peek(input, 0); input->at++) {
        in_comment = *input->at == '#' || (in_comment && *input->at != '\n' && *input->at != '\r');
        input->has_brace_in_comment |= in_comment && *input->at == '{';
        if (!in_comment && !isspace(peek(input, 0)))
            return;
    }
}

static bool accept(parser *input, char symbol) {
    if (peek(input, 0) != symbol)
        return false;
    advance(input, 1);
    return true;
}

/* Of a name, or of a number with whatever is stuck to it. */
static size_t word_length(const parser *input) {
    const bool is_number = isdigit(peek(input, 0)) || peek(input, 0) == '.';
    for (size_t length = 0;; length++) {
        const int next = peek(input, length);
        const bool is_sign =
            (next == '+' || next == '-') && length && tolower(peek(input, length - 1)) == 'e';
        if (!isalnum(next) && next != '_' && !(is_number && (next == '.' || is_sign)))
            return length;
    }
}

static qd_code unexpected(const parser *input, const qd_path *path, const char *expected) {
    if (input->at == input->end)
        return qd_refuse(&input->reader, input->at, path, "expected %s, but the text ends here", expected);
    if (peek(input, 0) == '/')
        return qd_refuse(&input->reader, input->at, path, "comments in text format start with #");
    size_t length = QD_MAX(word_length(input), 1);
    while ((peek(input, length) & 0xc0) == 0x80)
        length++;
    return qd_refuse(&input->reader, input->at, path, "expected %s, not \"%s\"", expected,
                     qd_excerpt(input->at, length).text);
}

/* Takes up to `most` digits, and gives how many. */
static int take_digits(parser *input, int base, int most, uint32_t *value) {
    int count = 0;
    for (*value = 0; count < most && isxdigit(peek(input, 0)); count++, input->at++) {
        const int digit = isdigit(peek(input, 0)) ? peek(input, 0) - '0' : tolower(peek(input, 0)) - 'a' + 10;
        if (digit >= base)
            break;
        *value = *value * (uint32_t)base + (uint32_t)digit;
    }
    return count;
}

static bool take_code_point(parser *input, int digits) {
    uint32_t point, low;
    if (take_digits(input, 16, digits, &point) != digits)
        return false;
    if (point >> 10 == 0xd800 >> 10 && peek(input, 0) == '\\' && peek(input, 1) == 'u') {
        input->at += 2;
        if (take_digits(input, 16, 4, &low) != 4 || low >> 10 != 0xdc00 >> 10)
            return false;
        point = 0x10000 + ((point & 0x3ff) << 10) + (low & 0x3ff);
    }
    uint8_t bytes[4];
    const int size = u8_uctomb(bytes, point, sizeof bytes);
    qd_buffer_add(&input->token, bytes, (size_t)QD_MAX(size, 0));
    return size > 0;
}

/* Starts after the backslash. */
static bool take_escape(parser *input) {
    static const char letters[] = "abfnrtv\\?'\"", meanings[] = "\a\b\f\n\r\t\v\\?'\"";
    uint32_t byte;
    if (!take_digits(input, 8, 3, &byte)) {
        const int letter = peek(input, 0);
        input->at += letter != 0;
        if (letter == 'u' || letter == 'U')
            return take_code_point(input, letter == 'u' ? 4 : 8);
        const char *known = memchr(letters, letter, sizeof letters - 1);
        if (known)
            byte = (uint32_t)meanings[known - letters];
        else if (letter != 'x' || !take_digits(input, 16, 2, &byte))
            return false;
    }
    qd_buffer_add(&input->token, &(uint8_t){(uint8_t)byte}, 1);
    return true;
}

static qd_code take_quoted(parser *input, const qd_path *path) {
    const char *open = input->at++;
    for (;;) {
        const char *run = input->at;
        while (peek(input, 0) && *input->at != *open && *input->at != '\\' && *input->at != '\n')
            input->at++;
        qd_buffer_add(&input->token, run, (size_t)(input->at - run));
        if (accept(input, *open))
            return QD_OK;
        if (peek(input, 0) != '\\')
            return qd_refuse(&input->reader, open, path, "this string does not end on its line");
        const char *escape = input->at++;
        if (!take_escape(input))
            return qd_refuse(&input->reader, escape, path, "%s is not an escape; write \\\\ for a backslash",
                             qd_excerpt(escape, (size_t)(input->at - escape)).text);
    }
}

static bool at_quote(const parser *input) {
    return peek(input, 0) == '"' || peek(input, 0) == '\'';
}

static qd_code read_string(parser *input, const qd_path *path, void *slot) {
    const char *start = input->at;
    if (!at_quote(input))
        return unexpected(input, path, qd_field_wants(path->field));
    input->token.size = 0;
    while (at_quote(input))
        QD_TRY(take_quoted(input, path));
    QD_TRY(qd_buffer_finish(&input->token, input->reader.error));
    if (path->field->type == PROTOBUF_C_TYPE_STRING)
        return qd_scalar_read(&input->reader, start, path, input->token.data, input->token.size, slot);
    *(ProtobufCBinaryData *)slot = (ProtobufCBinaryData){input->token.size, (uint8_t *)input->token.data};
    input->token = (qd_buffer){.arena = input->reader.arena};
    return QD_OK;
}

/* Decimal, 0x hex or 0 octal. */
static bool is_unsigned(const char *word, uint64_t *value) {
    char *end;
    errno = 0;
    *value = strtoull(word, &end, 0);
    return isdigit((unsigned char)*word) && tolower((unsigned char)word[1]) != 'b' && !*end && !errno;
}

static bool is_real(const char *word, double *value) {
    char *end;
    *value = strtod(word, &end);
    if (!isdigit((unsigned char)*word) && *word != '.')
        return end > word && !*end; /* inf, infinity or nan */
    if (*word == '0' && (isdigit((unsigned char)word[1]) || tolower((unsigned char)word[1]) == 'x'))
        return false;
    return end > word && (!*end || strcasecmp(end, "f") == 0);
}

static bool is_bool(const char *word, protobuf_c_boolean *value) {
    uint64_t number;
    if (is_unsigned(word, &number)) {
        *value = number == 1;
        return number <= 1;
    }
    *value = !strcmp(word, "true") || !strcmp(word, "True") || !strcmp(word, "t");
    return *value || !strcmp(word, "false") || !strcmp(word, "False") || !strcmp(word, "f");
}

static bool store_word(const qd_field *field, bool negative, const char *word, void *slot) {
    if (field->type == PROTOBUF_C_TYPE_BOOL)
        return !negative && is_bool(word, slot);
    uint64_t size;
    if (qd_is_integer(field))
        return is_unsigned(word, &size) && size <= (uint64_t)INT64_MAX + negative &&
               qd_store_integer(field, (int64_t)(negative ? 0 - size : size), slot);
    double real;
    if (!is_real(word, &real))
        return false;
    qd_store_real(field, negative ? -real : real, slot); /* to protoc, too large is infinite */
    return true;
}

static qd_code read_word(parser *input, const qd_path *path, void *slot) {
    const bool negative = accept(input, '-');
    input->token.size = 0;
    qd_buffer_add(&input->token, input->at, word_length(input));
    QD_TRY(qd_buffer_finish(&input->token, input->reader.error));
    if (!input->token.size || !store_word(path->field, negative, input->token.data, slot))
        return unexpected(input, path, qd_field_wants(path->field));
    advance(input, input->token.size);
    return QD_OK;
}

static qd_code read_fields(parser *input, const qd_path *path, const ProtobufCMessageDescriptor *type,
                           char closing, ProtobufCMessage **message);

static qd_code read_value(parser *input, const char *name, qd_path *path, ProtobufCMessage *message) {
    const qd_field *field = path->field;
    void *slot;
    QD_TRY(qd_field_slot(&input->reader, name, path, message, &slot));
    if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_BYTES)
        return read_string(input, path, slot);
    if (field->type != PROTOBUF_C_TYPE_MESSAGE)
        return read_word(input, path, slot);
    if (accept(input, '{'))
        return read_fields(input, path, field->descriptor, '}', slot);
    if (accept(input, '<'))
        return read_fields(input, path, field->descriptor, '>', slot);
    return unexpected(input, path, qd_field_wants(field));
}

static qd_code read_field(parser *input, const qd_path *parent, ProtobufCMessage *message) {
    const char *name = input->at;
    const size_t length = word_length(input);
    qd_path path = {parent, qd_field_find(message->descriptor, name, length, false), 0};
    if (!path.field) {
        qd_explain_unknown(&input->reader, name, parent, message->descriptor, name, length);
        return QD_INVALID_ARGUMENT;
    }
    if (!qd_is_list(path.field) && qd_field_is_set(message, path.field))
        return qd_refuse(&input->reader, name, &path, "it is given twice; give it once");
    advance(input, length);
    if (!accept(input, ':') && path.field->type != PROTOBUF_C_TYPE_MESSAGE)
        return unexpected(input, &path, "\":\"");
    if (!qd_is_list(path.field) || !accept(input, '['))
        return read_value(input, name, &path, message);
    if (accept(input, ']'))
        return QD_OK;
    do
        QD_TRY(read_value(input, name, &path, message));
    while (accept(input, ','));
    return accept(input, ']') ? QD_OK : unexpected(input, &path, "\",\" or \"]\"");
}

/* `closing` is NUL for the outermost message. */
static qd_code read_fields(parser *input, const qd_path *path, const ProtobufCMessageDescriptor *type,
                           char closing, ProtobufCMessage **message) {
    *message = qd_message_new(type, input->reader.arena);
    if (!*message)
        return qd_no_room(input->reader.arena, input->reader.error);
    while (closing ? !accept(input, closing) : input->at < input->end) {
        if (!word_length(input))
            return unexpected(input, path,
                              !closing         ? "a field's name"
                              : closing == '}' ? "a field's name or \"}\""
                                               : "a field's name or \">\"");
        QD_TRY(read_field(input, path, *message));
        if (!accept(input, ';'))
            accept(input, ',');
    }
    return QD_OK;
}

qd_code qd_text_read(const ProtobufCMessageDescriptor *type, const void *bytes, size_t size, qd_arena *arena,
                     ProtobufCMessage **message, qd_error *error) {
    parser input = {.reader = {.arena = arena, .error = error}, .at = bytes, .token.arena = arena};
    QD_TRY(qd_reader_open_text(&input.reader, &input.at, &size));
    input.end = input.at + size;
    advance(&input, 0);
    const qd_code code = read_fields(&input, nullptr, type, '\0', message);
    if (input.has_brace_in_comment && !memchr(input.reader.text, '\n', size) &&
        !memchr(input.reader.text, '\r', size))
        return qd_invalid(error, "the text is one line, and a # comment swallows the rest of it; "
                                 "curl keeps line ends with --data-binary, but not with -d");
    QD_TRY(code);
    qd_buffer_release(&input.token);
    return QD_OK;
}
