/* Reads `!quant.uniform` types by recursive descent. Each function starts at a token and ends at the next. */
#include "quant/mlir.h"

#include "base/fail.h"
#include "quant/params.h"

#include <inttypes.h>
#include <locale.h>
#include <stdckdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *text, *at;
    const char *blamed; /* where the token that an error is about starts */
    locale_t c_locale;
    qd_error *error;
    qd_mlir_type *type;
    double *scales;
    int64_t *zero_points;
    qd_shape nesting; /* the rank is 0 until the first scale */
} parser;

static bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

static int hex_value(char character) {
    const int letter = (character | 0x20) - 'a';
    return is_digit(character) ? character - '0' : letter >= 0 && letter < 6 ? 10 + letter : -1;
}

static size_t word_length(const char *text) {
    size_t length = 0;
    while (is_digit(text[length]) || (unsigned)((text[length] | 0x20) - 'a') < 26 || text[length] == '.' ||
           text[length] == '_')
        length++;
    return length;
}

static void advance(parser *input, size_t length) {
    input->blamed = input->at;
    for (input->at += length;;) {
        if (*input->at == ' ' || *input->at == '\n' || *input->at == '\t' || *input->at == '\r')
            input->at++;
        else if (input->at[0] == '/' && input->at[1] == '/')
            input->at += strcspn(input->at, "\r\n");
        else
            return;
    }
}

static bool accept(parser *input, char symbol) {
    if (*input->at != symbol)
        return false;
    advance(input, 1);
    return true;
}

static qd_code unexpected(parser *input, const char *expected) {
    const char *at = input->blamed = input->at;
    if (!*at)
        return qd_invalid(input->error, "expected %s, but the type ends here", expected);
    size_t length = word_length(at) ? QD_MIN(word_length(at), 32) : 1 + QD_MIN(word_length(at + 1), 32);
    while (length < 4 && (at[length] & 0xc0) == 0x80)
        length++;
    return qd_invalid(input->error, "expected %s, not \"%.*s\"", expected, (int)length, at);
}

static qd_code expect(parser *input, char symbol, const char *expected) {
    return accept(input, symbol) ? QD_OK : unexpected(input, expected);
}

static bool is_hex(const char *text) {
    return text[0] == '0' && text[1] == 'x' && hex_value(text[2]) >= 0;
}

/* Gives how many digits there are, or 0 if they overflow. */
static size_t read_digits(const char *text, int base, uint64_t *value) {
    size_t length = 0;
    for (*value = 0; hex_value(text[length]) >= 0 && hex_value(text[length]) < base; length++)
        if (ckd_mul(value, *value, base) || ckd_add(value, *value, hex_value(text[length])))
            return 0;
    return length;
}

static qd_code parse_integer(parser *input, const char *what, int64_t min, int64_t max, int64_t *value) {
    const char *start = input->at;
    const bool negative = accept(input, '-');
    const size_t prefix = is_hex(input->at) ? 2 : 0;
    uint64_t size;
    const size_t length = prefix + read_digits(input->at + prefix, prefix ? 16 : 10, &size);
    const bool is_whole = length > prefix && length == word_length(input->at) && size <= INT64_MAX;
    *value = !is_whole ? 0 : negative ? -(int64_t)size : (int64_t)size;
    if (is_whole && *value >= min && *value <= max) {
        advance(input, length);
        input->blamed = start;
        return QD_OK;
    }
    qd_error wanted;
    qd_error_set(&wanted, QD_OK, "%s, a whole number from %" PRId64 " to %" PRId64, what, min, max);
    input->at = start;
    return unexpected(input, wanted.message);
}

static qd_code parse_storage(parser *input, qd_storage *storage) {
    const char *word = input->at;
    const size_t letters =
        (*word == 's' || *word == 'u') && word[1] == 'i' ? 2 : *word == 'i' || *word == 'u';
    uint64_t bits;
    const size_t length = letters + read_digits(word + letters, 10, &bits);
    if (!letters || length != word_length(word) || bits < 1 || bits > 32)
        return unexpected(input, "a storage type, i1 to i32 or u1 to u32");
    *storage = qd_storage_integer(*word != 'u', (int)bits);
    advance(input, length);
    if (!accept(input, '<'))
        return QD_OK;
    int64_t min, max;
    QD_TRY(parse_integer(input, "the lower bound", storage->min, storage->max - 1, &min));
    QD_TRY(expect(input, ':', "\":\" between the bounds"));
    QD_TRY(parse_integer(input, "the upper bound", min + 1, storage->max, &max));
    storage->min = min;
    storage->max = max;
    return expect(input, '>', "\">\" after the bounds");
}

static qd_code parse_expressed(parser *input, qd_dtype *expressed) {
    const size_t length = word_length(input->at);
    for (*expressed = QD_F64; *expressed <= QD_BF16; (*expressed)++) {
        const char *name = qd_traits(*expressed)->name;
        if (strlen(name) == length && memcmp(name, input->at, length) == 0) {
            advance(input, length);
            return QD_OK;
        }
    }
    return unexpected(input, "an expressed type, f64, f32, f16 or bf16");
}

/* Hex is a double's bits, but for the eight digits that MLIR prints for a sub-channel f32. */
static size_t read_bits(const char *text, qd_dtype kept, double *value) {
    union {
        uint64_t bits;
        double real;
    } wide;
    const size_t digits = read_digits(text + 2, 16, &wide.bits);
    const union {
        uint32_t bits;
        float real;
    } narrow = {(uint32_t)wide.bits};
    *value = digits == 8 && kept == QD_F32 ? narrow.real : wide.real;
    return digits ? 2 + digits : 0;
}

static size_t read_decimal(const parser *input, double *value) {
    const char *point = input->at;
    while (is_digit(*point))
        point++;
    if (point == input->at || *point != '.')
        return 0;
    char *end;
    *value = strtod_l(input->at, &end, input->c_locale);
    return (size_t)(end - input->at);
}

/* mlir-opt prints those of an unsigned sub-channel type as signed, so there both spellings are read. */
static qd_code parse_zero_point(parser *input, int64_t *zero_point) {
    const qd_params *params = &input->type->params;
    const qd_storage own = qd_storage_type(&params->storage);
    const bool wraps = own.min == 0 && params->granularity == QD_SUB_CHANNEL && *input->at == '-';
    QD_TRY(parse_integer(input, "a zero point", wraps ? -(own.max + 1) / 2 : own.min, own.max, zero_point));
    *zero_point += wraps && *zero_point < 0 ? own.max + 1 : 0;
    return QD_OK;
}

static qd_code parse_pair(parser *input) {
    qd_params *params = &input->type->params;
    const qd_dtype kept = qd_mlir_scale_dtype(params);
    double written = 0;
    const size_t length =
        is_hex(input->at) ? read_bits(input->at, kept, &written) : read_decimal(input, &written);
    if (!length || word_length(input->at + length))
        return unexpected(input, "a scale above zero with a decimal point, such as 2.0 or 1.0e-3");
    advance(input, length);
    const double scale = kept == QD_F64 ? written : qd_mlir_round(written, kept);
    QD_TRY(qd_mlir_check_range(scale, written, params->expressed, input->error));
    int64_t zero_point = 0;
    if (accept(input, ':'))
        QD_TRY(parse_zero_point(input, &zero_point));
    input->scales[params->count] = scale;
    input->zero_points[params->count++] = zero_point;
    return QD_OK;
}

static qd_code parse_list(parser *input, int depth, int deepest) {
    const char *start = input->at;
    qd_shape *nesting = &input->nesting;
    QD_TRY(
        expect(input, '{', depth ? "\"{\", since all scales are nested alike" : "\"{\" before the scales"));
    if (!nesting->rank && *input->at == '{' && depth + 1 == deepest) {
        input->blamed = input->at;
        return qd_invalid(input->error, "the scales are nested too deep; the most here is %d", deepest);
    }
    if (!nesting->rank && *input->at != '{')
        nesting->rank = depth + 1;
    int64_t count = 0;
    do {
        QD_TRY(depth + 1 == nesting->rank ? parse_pair(input) : parse_list(input, depth + 1, deepest));
        count++;
    } while (accept(input, ','));
    QD_TRY(expect(input, '}', "\",\" or \"}\""));
    input->blamed = start;
    if (nesting->dims[depth] && nesting->dims[depth] != count)
        return qd_invalid(input->error,
                          "this list has a length of %" PRId64 ", and those before it %" PRId64
                          "; they must be alike",
                          count, nesting->dims[depth]);
    nesting->dims[depth] = count;
    return QD_OK;
}

static qd_code parse_block(parser *input) {
    qd_mlir_type *type = input->type;
    int64_t axis;
    QD_TRY(parse_integer(input, "an axis", 0, QD_MAX_RANK - 1, &axis));
    int64_t *size = &type->params.block_shape.dims[axis];
    if (*size)
        return qd_invalid(input->error, "axis %" PRId64 " is listed twice; give it one block size", axis);
    type->listed_axes[type->listed_count++] = (int)axis;
    QD_TRY(expect(input, ':', "\":\" and a block size"));
    return parse_integer(input, "a block size", 1, INT64_MAX, size);
}

static qd_code parse_sub_channel(parser *input) {
    qd_mlir_type *type = input->type;
    qd_params *params = &type->params;
    params->granularity = QD_SUB_CHANNEL;
    if (!accept(input, '}')) {
        do
            QD_TRY(parse_block(input));
        while (accept(input, ','));
        QD_TRY(expect(input, '}', "\",\" or \"}\""));
    }
    QD_TRY(expect(input, ',', "\",\" and the scales"));
    QD_TRY(parse_list(input, 0, QD_MAX_RANK));
    params->scale_shape = input->nesting;
    params->block_shape.rank = input->nesting.rank;
    for (int axis = 0; axis < QD_MAX_RANK; axis++) {
        if (params->block_shape.dims[axis] && axis >= input->nesting.rank)
            return qd_invalid(input->error,
                              "axis %d has a block size, but the scales are nested %d deep; nest them as "
                              "deep as the tensor's rank",
                              axis, input->nesting.rank);
        if (!params->block_shape.dims[axis] && input->nesting.dims[axis] > 1)
            return qd_invalid(input->error,
                              "there are %" PRId64
                              " scales along axis %d, which has no block size; list one, or give one scale",
                              input->nesting.dims[axis], axis);
    }
    return QD_OK;
}

static qd_code parse_scales(parser *input) {
    if (accept(input, ','))
        return parse_pair(input);
    QD_TRY(expect(input, ':', "\",\" and a scale, or \":\" and an axis or block sizes"));
    if (accept(input, '{'))
        return parse_sub_channel(input);
    int64_t axis;
    QD_TRY(parse_integer(input, "an axis", 0, INT32_MAX, &axis));
    input->type->params.granularity = QD_PER_AXIS;
    input->type->params.axis = (int)axis;
    QD_TRY(expect(input, ',', "\",\" and the scales"));
    return parse_list(input, 0, 1);
}

static qd_code parse_element_type(parser *input) {
    static const char opening[] = "!quant.uniform<";
    qd_params *params = &input->type->params;
    if (strncmp(input->at, opening, sizeof opening - 1) != 0)
        return unexpected(input, "\"!quant.uniform<\", with no space in it");
    advance(input, sizeof opening - 1);
    QD_TRY(parse_storage(input, &params->storage));
    QD_TRY(expect(input, ':', "\":\" and an expressed type"));
    QD_TRY(parse_expressed(input, &params->expressed));
    QD_TRY(parse_scales(input));
    return expect(input, '>', "\">\" to close the type");
}

constexpr int DYNAMIC = -1;

static qd_code parse_dimensions(parser *input, qd_shape *shape) {
    while (is_digit(*input->at) || *input->at == '?') {
        uint64_t size = 0;
        const bool is_dynamic = *input->at == '?';
        const size_t length = is_dynamic ? 1 : read_digits(input->at, 10, &size);
        if (!length || size > QD_MAX_ELEMENTS)
            return unexpected(input, "a dimension from 0 to 2^48");
        advance(input, length);
        if (shape->rank == QD_MAX_RANK)
            return qd_invalid(input->error, "the tensor has too many axes; the most is %d", QD_MAX_RANK);
        shape->dims[shape->rank++] = is_dynamic ? DYNAMIC : (int64_t)size;
        QD_TRY(expect(input, 'x', "\"x\" after a dimension"));
    }
    return QD_OK;
}

/* A `?` fits any number of scales, so it is given the size that does. */
static qd_code verify_for_tensor(qd_params params, qd_shape shape, qd_error *error) {
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] != DYNAMIC)
            continue;
        shape.dims[axis] =
            params.granularity == QD_PER_AXIS ? params.count : QD_MAX(params.scale_shape.dims[axis], 1);
        params.block_shape.dims[axis] = params.block_shape.dims[axis] != 0;
    }
    return qd_mlir_verify(&params, &shape, error);
}

static qd_code parse_tensor_type(parser *input) {
    QD_TRY(expect(input, '<', "\"<\" after tensor"));
    const char *dimensions = input->at;
    const bool is_ranked = !accept(input, '*');
    qd_shape shape = {};
    QD_TRY(is_ranked ? parse_dimensions(input, &shape) : expect(input, 'x', "\"x\" after \"*\""));
    QD_TRY(parse_element_type(input));
    QD_TRY(expect(input, '>', "\">\" to close the tensor type"));
    input->blamed = dimensions;
    if (is_ranked)
        return verify_for_tensor(input->type->params, shape, input->error);
    if (input->type->params.granularity == QD_SUB_CHANNEL)
        return qd_invalid(input->error,
                          "a sub-channel type needs a ranked tensor; write its dimensions for \"*\"");
    return QD_OK;
}

static qd_code parse_type(parser *input) {
    advance(input, 0);
    const bool is_tensor = strncmp(input->at, "tensor", strlen("tensor")) == 0;
    if (is_tensor)
        advance(input, strlen("tensor"));
    QD_TRY(is_tensor ? parse_tensor_type(input) : parse_element_type(input));
    return *input->at ? unexpected(input, "nothing after the type") : QD_OK;
}

static void prefix_place(const parser *input) {
    size_t line = 1, column = 1;
    for (const char *at = input->text; at < input->blamed; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + 1;
    }
    if (line > 1)
        qd_error_prefix(input->error, "line %zu, column %zu", line, column);
    else
        qd_error_prefix(input->error, "column %zu", column);
}

size_t qd_mlir_scale_bound(const char *text) {
    size_t commas = 0;
    for (const char *comma = text; (comma = strchr(comma, ',')); comma++)
        commas++;
    return QD_MIN(commas, strlen(text) / 3); /* each scale follows a comma, and the shortest is "1." */
}

qd_code qd_mlir_parse(const char *text, double *scales, int64_t *zero_points, qd_mlir_type *type,
                      qd_error *error) {
    *type = (qd_mlir_type){.params = {.scales = {QD_F64, scales}, .zero_points = {QD_I64, zero_points}}};
    parser input = {.text = text,
                    .at = text,
                    .c_locale = newlocale(LC_ALL_MASK, "C", nullptr),
                    .error = error,
                    .type = type};
    input.scales = scales;
    input.zero_points = zero_points;
    if (!input.c_locale)
        return qd_fail(error, QD_RESOURCE_EXHAUSTED, "there is no memory for the C locale");
    const qd_code code = parse_type(&input);
    freelocale(input.c_locale);
    if (code != QD_OK)
        prefix_place(&input);
    return code;
}
