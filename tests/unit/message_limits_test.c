/* The message formats without room, past their limits, and on damaged input. */
#include "formats/fields.h"
#include "formats/json.h"
#include "quantd/v1/quantd.pb-c.h"
#include "unit/message_fixture.h"

#include <stdlib.h>

#define REQUEST (&quantd__v1__quantize_request__descriptor)

static const struct {
    qd_message_reader *read;
    qd_message_writer *write;
} formats[] = {
    {qd_binary_read, qd_binary_write}, {qd_json_read, qd_json_write}, {qd_text_read, qd_text_write}};

static const char sample[] =
    "{\"tensors\":[{\"name\":\"a \\\"name\\\" that is long enough to be lifted out of the outline, \\u00e9\","
    "\"dtype\":\"f32\",\"shape\":[3],\"values\":[-0.0,\"NaN\",0.123456789012],\"sqnr_db\":1e-9},"
    "{\"data\":\"AP8=\",\"params\":{\"scales\":[0.5,2],\"zero_points\":[-1,7],\"axis\":0}}],"
    "\"scheme\":{\"percentile\":-0.0,\"symmetric\":true}}";

static qd_buffer sample_in(int format) {
    ProtobufCMessage *message;
    ASSERT_OK(qd_json_read(REQUEST, sample, strlen(sample), &arena, &message, &error));
    return written(formats[format].write, message);
}

static void *refuse(qd_heap *, size_t *) {
    return nullptr;
}

/* An arena with `room` bytes and no more, so that each allocation in turn is the one to fail. */
static qd_arena cramped(size_t room) {
    static qd_heap empty = {.acquire = refuse};
    char *space = qd_alloc(&arena, room);
    return (qd_arena){.heap = &empty, .next = space, .end = space + room};
}

START_TEST(any_allocation_may_fail) {
    const qd_buffer input = sample_in(_i);
    for (size_t room = 0;; room += 16) {
        qd_arena small = cramped(room);
        ProtobufCMessage *message;
        qd_buffer output = {.arena = &small};
        qd_code code = formats[_i].read(REQUEST, input.data, input.size, &small, &message, &error);
        if (code == QD_OK) {
            formats[_i].write(message, &output);
            code = qd_buffer_finish(&output, &error);
        }
        if (code == QD_OK) {
            ck_assert(room > 0 && output.size == input.size && !memcmp(output.data, input.data, input.size));
            break;
        }
        ck_assert_msg(code == QD_RESOURCE_EXHAUSTED && room < 20000, "%s", error.message);
    }
}
END_TEST

START_TEST(any_allocation_of_jansson_may_fail) {
    json_t *value;
    for (size_t room = 0;; room += 16) {
        qd_arena small = cramped(room);
        const qd_code code = qd_json_parse(sample, strlen(sample), &small, &value, &error);
        if (code == QD_OK)
            break;
        ck_assert_msg(code == QD_RESOURCE_EXHAUSTED && room < 20000, "%s", error.message);
    }
    json_t *expected = json_loads(sample, 0, nullptr);
    ck_assert(json_equal(value, expected));
    json_decref(expected);
}
END_TEST

/* Whatever is accepted must survive every format. */
static void assert_round_trips(const ProtobufCMessage *message) {
    for (size_t format = 0; format < QD_COUNT(formats); format++) {
        const qd_buffer first = written(formats[format].write, message);
        ProtobufCMessage *again;
        ASSERT_OK(formats[format].read(REQUEST, first.data, first.size, &arena, &again, &error));
        const qd_buffer second = written(formats[format].write, again);
        ck_assert(first.size == second.size && !memcmp(first.data, second.data, first.size));
    }
}

START_TEST(damaged_input_is_refused_or_read) {
    uint64_t state = 5;
    int accepted = 0;
    for (int round = 0; round < 5000; round++) {
        const qd_buffer input = sample_in(_i);
        for (int change = round % 3; change >= 0; change--) {
            const uint64_t random = next_random(&state);
            input.data[next_random(&state) % input.size] =
                (char)(round % 2 ? (int)(random % 128) : input.data[random % input.size]);
        }
        /* A copy of its own, so that a sanitizer sees any read past the end. */
        const size_t size = round % 4 ? input.size : 1 + next_random(&state) % input.size;
        char *bytes = memcpy(malloc(size), input.data, size);
        ProtobufCMessage *message;
        const qd_code code = formats[_i].read(REQUEST, bytes, size, &arena, &message, &error);
        ck_assert(code == QD_OK || code == QD_INVALID_ARGUMENT);
        if (code == QD_OK)
            assert_round_trips(message);
        accepted += code == QD_OK;
        free(bytes);
        close_arena();
    }
    ck_assert_int_gt(accepted, 100);
}
END_TEST

static qd_code read_repeated(qd_message_reader *read, const char *start, const char *part, int times) {
    qd_buffer input = {.arena = &arena};
    qd_buffer_text(&input, start);
    for (; times; times--)
        qd_buffer_text(&input, part);
    ProtobufCMessage *message;
    return read(REQUEST, input.data, input.size, &arena, &message, &error);
}

START_TEST(limits_are_refused) {
    ASSERT_FAILS(read_repeated(qd_json_read, "{\"tensors\":", "[", 100000), QD_TOO_LARGE, "nested");
    ASSERT_FAILS(read_repeated(qd_json_read, "", "{\"a\":", 100000), QD_TOO_LARGE, "nested");
    ASSERT_FAILS(read_repeated(qd_json_read, "{", "\"a\":1,", 100000), QD_TOO_LARGE, "members");
    ASSERT_FAILS(read_repeated(qd_json_read, "{", ",", 100000), QD_INVALID_ARGUMENT, "column 2");
    ASSERT_FAILS(read_repeated(qd_binary_read, "", "\x7b", 100000), QD_INVALID_ARGUMENT, "cut short");
    qd_reader reader = {.error = &error, .parts = QD_MAX_MESSAGE_PARTS - 1};
    ASSERT_OK(qd_reader_count(&reader));
    ASSERT_FAILS(qd_reader_count(&reader), QD_TOO_LARGE, "lists hold more than");
    ProtobufCMessage *request = qd_message_new(REQUEST, &arena);
    for (int repeat = 0; repeat < QD_MAX_REPEATS; repeat++)
        ASSERT_OK(qd_message_set(request, "params.scales", "1", &arena, &error));
    ASSERT_FAILS(qd_message_set(request, "params.scales", "1", &arena, &error), QD_TOO_LARGE, "in the body");
}
END_TEST

static void assert_supported(const ProtobufCMessageDescriptor *type, int depth) {
    static const unsigned types = 1 << PROTOBUF_C_TYPE_INT32 | 1 << PROTOBUF_C_TYPE_INT64 |
                                  1 << PROTOBUF_C_TYPE_FLOAT | 1 << PROTOBUF_C_TYPE_DOUBLE |
                                  1 << PROTOBUF_C_TYPE_BOOL | 1 << PROTOBUF_C_TYPE_STRING |
                                  1 << PROTOBUF_C_TYPE_BYTES | 1 << PROTOBUF_C_TYPE_MESSAGE;
    ck_assert_msg(depth < 8 && type->n_fields <= QD_MAX_FIELDS, "%s is recursive or too wide", type->name);
    for (unsigned index = 0; index < type->n_fields; index++) {
        const qd_field *field = &type->fields[index];
        ck_assert_msg(types >> field->type & 1, "no format has the type of %s.%s", type->name, field->name);
        if (field->type == PROTOBUF_C_TYPE_MESSAGE)
            assert_supported(field->descriptor, depth + 1);
    }
}

START_TEST(the_schema_is_one_that_the_formats_support) {
    const ProtobufCServiceDescriptor *service = &quantd__v1__quantd__descriptor;
    for (unsigned index = 0; index < service->n_methods; index++) {
        assert_supported(service->methods[index].input, 0);
        assert_supported(service->methods[index].output, 0);
    }
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, nullptr, close_arena);
    tcase_add_loop_test(tests, any_allocation_may_fail, 0, QD_COUNT(formats));
    tcase_add_test(tests, any_allocation_of_jansson_may_fail);
    tcase_add_loop_test(tests, damaged_input_is_refused_or_read, 0, QD_COUNT(formats));
    tcase_add_test(tests, limits_are_refused);
    tcase_add_test(tests, the_schema_is_one_that_the_formats_support);
}
