/* All calls of jansson's parser. */
#include "formats/json_outline.h"

#include "formats/number.h"

#include <ctype.h>
#include <setjmp.h>
#include <stdlib.h>

constexpr int LONG_STRING = 64;

/* While this thread parses, jansson allocates here. It goes on with half a token when an allocation fails,
 * so a failure jumps out of it instead. */
static thread_local struct lender {
    qd_arena *arena;
    jmp_buf no_room;
} *lender;

static void *allocate(size_t size) {
    if (!lender)
        return malloc(size);
    void *memory = qd_alloc(lender->arena, size);
    if (!memory)
        longjmp(lender->no_room, 1);
    return memory;
}

static void deallocate(void *memory) {
    if (!lender)
        free(memory);
}

[[gnu::constructor]] static void set_up_jansson() {
    json_set_alloc_funcs(allocate, deallocate);
    json_object_seed(0);
}

/* On bad syntax it leaves the error to the caller. */
static qd_code load(const char *text, size_t size, qd_arena *arena, json_t **value, json_error_t *fault,
                    qd_error *error) {
    struct lender own;
    own.arena = arena;
    if (setjmp(own.no_room)) {
        lender = nullptr;
        return qd_no_room(arena, error);
    }
    lender = &own;
    *value = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_ALLOW_NUL, fault);
    lender = nullptr;
    return *value ? QD_OK : QD_INVALID_ARGUMENT;
}

qd_code qd_json_parse(const void *bytes, size_t size, qd_arena *arena, json_t **value, qd_error *error) {
    if (size > QD_MAX_PLAIN_JSON_BYTES)
        return qd_fail(error, QD_TOO_LARGE, "the JSON has %zu bytes; the most is %d", size,
                       QD_MAX_PLAIN_JSON_BYTES);
    qd_reader reader = {.arena = arena, .error = error};
    const char *text = bytes;
    QD_TRY(qd_reader_open_text(&reader, &text, &size));
    json_error_t fault;
    const qd_code code = load(text, size, arena, value, &fault, error);
    if (code == QD_INVALID_ARGUMENT)
        return qd_invalid(error, "line %d, column %d: bad JSON: %s", fault.line, fault.column, fault.text);
    return code;
}

static bool is_in_word(char character) {
    return isalnum((unsigned char)character) || character == '-' || character == '+' || character == '.' ||
           character == '_';
}

static const char *word_end(qd_json_span input) {
    while (input.at < input.end && is_in_word(*input.at))
        input.at++;
    return input.at;
}

qd_code qd_json_unexpected(const qd_reader *reader, qd_json_span input, const char *expected) {
    const char *at = input.at, *before = at;
    if (at == input.end)
        return qd_refuse(reader, at, nullptr, "the JSON ends too soon; expected %s", expected);
    if (*at == '/' || *at == '#')
        return qd_refuse(reader, at, nullptr, "JSON has no comments; remove this one");
    if (*at == '\'')
        return qd_refuse(reader, at, nullptr, "JSON's strings stand in double quotes, not single ones");
    while (before > reader->text && isspace((unsigned char)*--before))
        continue;
    if ((*at == '}' || *at == ']') && *before == ',')
        return qd_refuse(reader, before, nullptr, "JSON allows no trailing comma before %c; remove it", *at);
    const size_t length = QD_MIN((size_t)(input.end - at), 24);
    const char *line_end = memchr(at, '\n', length);
    return qd_refuse(reader, at, nullptr, "bad JSON: expected %s, not %s", expected,
                     qd_excerpt(at, line_end ? (size_t)(line_end - at) : length).text);
}

static const char *find(const char *at, const char *end, char character) {
    return memchr(at, character, (size_t)(end - at));
}

static qd_code skip_string(const qd_reader *reader, qd_json_span *input) {
    const char *quote = input->at;
    for (bool escaped = true; escaped && (quote = find(quote + 1, input->end, '"'));) {
        escaped = false;
        for (const char *before = quote - 1; *before == '\\'; before--)
            escaped = !escaped;
    }
    if (!quote || find(input->at, quote, '\n'))
        return qd_refuse(reader, input->at, nullptr, "bad JSON: this string does not end on its line");
    input->at = quote + 1;
    return QD_OK;
}

static qd_code too_deep(const qd_reader *reader) {
    return qd_fail(reader->error, QD_TOO_LARGE, "the JSON is nested more than %d deep", QD_MAX_NESTING);
}

/* Only finds the end: what a list holds is checked when it is read. */
static qd_code skip_list(const qd_reader *reader, qd_json_span *input, int depth) {
    if (depth > QD_MAX_NESTING)
        return too_deep(reader);
    const char *open = input->at++, *close = find(open, input->end, ']');
    if (close && !find(open, close, '"') && !find(open + 1, close, '[') && !find(open, close, '/') &&
        !find(open, close, '#'))
        input->at = close;
    while (input->at < input->end && *input->at != ']') {
        if (*input->at == '"')
            QD_TRY(skip_string(reader, input));
        else if (*input->at == '[')
            QD_TRY(skip_list(reader, input, depth + 1));
        else if (*input->at == '/' || *input->at == '#' || *input->at == '\'')
            return qd_json_unexpected(reader, *input, "a value");
        else
            input->at++;
    }
    if (input->at == input->end)
        return qd_refuse(reader, open, nullptr, "the JSON ends too soon; this [ is never closed");
    input->at++;
    return QD_OK;
}

qd_code qd_json_take_piece(const qd_reader *reader, qd_json_span *input, qd_json_span *piece) {
    piece->at = input->at;
    if (*input->at == '"')
        QD_TRY(skip_string(reader, input));
    else if (*input->at == '[')
        QD_TRY(skip_list(reader, input, 1));
    else
        input->at = word_end(*input);
    piece->end = input->at;
    return piece->at < piece->end ? QD_OK : qd_json_unexpected(reader, *input, "a value");
}

qd_code qd_json_unquote(const qd_reader *reader, qd_json_span piece, qd_arena *scratch, qd_json_span *text) {
    *text = (qd_json_span){piece.at + 1, piece.end - 1};
    unsigned char special = 0;
    for (const char *at = text->at; at < text->end; at++)
        special |= ((unsigned char)*at < ' ') | (*at == '\\');
    if (!special)
        return QD_OK;
    json_t *string;
    json_error_t fault;
    const qd_code code =
        load(piece.at, (size_t)(piece.end - piece.at), scratch, &string, &fault, reader->error);
    if (code == QD_INVALID_ARGUMENT)
        return qd_refuse(reader, piece.at, nullptr, "bad JSON: %s", fault.text);
    QD_TRY(code);
    text->at = json_string_value(string);
    text->end = text->at + json_string_length(string);
    return QD_OK;
}

typedef struct {
    qd_buffer text, pieces;
    const char *copied; /* the input before this is in `text` */
    int members;
} draft;

static void lift(draft *outline, qd_json_span piece) {
    char index[QD_NUMBER_ROOM];
    char *end = qd_integer_write(index, (int64_t)(outline->pieces.size / sizeof(qd_json_piece)));
    *end++ = ' ';
    qd_buffer_add(&outline->text, outline->copied, (size_t)(piece.at - outline->copied));
    qd_buffer_add(&outline->text, index, (size_t)(end - index));
    qd_buffer_add(&outline->pieces, &(qd_json_piece){piece, outline->text.size}, sizeof(qd_json_piece));
    outline->copied = piece.end;
}

/* Skips space, and refuses what follows unless it starts with one of `allowed`. */
static qd_code look_for(const qd_reader *reader, qd_json_span *input, const char *allowed,
                        const char *expected) {
    input->at = qd_json_skip_space(input->at, input->end);
    const bool is_there = input->at < input->end &&
                          (!*allowed || *input->at == allowed[0] || (allowed[1] && *input->at == allowed[1]));
    return is_there ? QD_OK : qd_json_unexpected(reader, *input, expected);
}

static qd_code draw_object(const qd_reader *reader, qd_json_span *input, draft *outline, int depth);

static qd_code draw_member(const qd_reader *reader, qd_json_span *input, draft *outline, int depth) {
    if (++outline->members > QD_MAX_JSON_MEMBERS)
        return qd_fail(reader->error, QD_TOO_LARGE, "a JSON object has more than %d members",
                       QD_MAX_JSON_MEMBERS);
    QD_TRY(look_for(reader, input, "\"", "a field's name in double quotes"));
    QD_TRY(skip_string(reader, input));
    QD_TRY(look_for(reader, input, ":", ": after the name"));
    input->at++;
    QD_TRY(look_for(reader, input, "", "a value"));
    if (*input->at == '{')
        return draw_object(reader, input, outline, depth + 1);
    qd_json_span piece;
    QD_TRY(qd_json_take_piece(reader, input, &piece));
    if (*piece.at != '"' || piece.end - piece.at > LONG_STRING)
        lift(outline, piece);
    return QD_OK;
}

static qd_code draw_object(const qd_reader *reader, qd_json_span *input, draft *outline, int depth) {
    if (depth > QD_MAX_NESTING)
        return too_deep(reader);
    input->at++;
    QD_TRY(look_for(reader, input, "\"}", "a field's name in double quotes"));
    for (bool is_first = true; *input->at != '}'; is_first = false) {
        input->at += !is_first;
        QD_TRY(draw_member(reader, input, outline, depth));
        QD_TRY(look_for(reader, input, ",}", ", or }"));
    }
    input->at++;
    return QD_OK;
}

static qd_code draw(const qd_reader *reader, qd_json_span *input, draft *outline) {
    QD_TRY(draw_object(reader, input, outline, 1));
    qd_buffer_add(&outline->text, outline->copied, (size_t)(input->at - outline->copied));
    QD_TRY(qd_buffer_finish(&outline->text, reader->error));
    return outline->pieces.failed ? qd_no_room(outline->pieces.arena, reader->error) : QD_OK;
}

/* The last character of the token that jansson refused. */
static const char *place_of(const json_error_t *fault, const draft *outline, const char *start) {
    const qd_json_piece *pieces = (const qd_json_piece *)outline->pieces.data;
    const size_t offset = (size_t)QD_MAX(fault->position, 1) - 1;
    for (size_t count = outline->pieces.size / sizeof *pieces; count; count--)
        if (pieces[count - 1].outline_end <= offset)
            return pieces[count - 1].text.end + (offset - pieces[count - 1].outline_end);
    return start + offset;
}

qd_code qd_json_take_object(const qd_reader *reader, qd_json_span *input, qd_arena *scratch,
                            qd_json_outline *outline) {
    const char *start = input->at;
    draft drawn = {.text.arena = scratch, .pieces.arena = scratch, .copied = start};
    QD_TRY(draw(reader, input, &drawn));
    outline->pieces = (const qd_json_piece *)drawn.pieces.data;
    json_error_t fault;
    const qd_code code =
        load(drawn.text.data, drawn.text.size, scratch, &outline->object, &fault, reader->error);
    if (code != QD_INVALID_ARGUMENT)
        return code;
    const char *at = QD_MIN(place_of(&fault, &drawn, start), input->at);
    if (json_error_code(&fault) == json_error_invalid_utf8)
        return qd_refuse(reader, at, nullptr, "the text is not UTF-8; save it as that");
    return qd_refuse(reader, at, nullptr, "bad JSON: %s", fault.text);
}
