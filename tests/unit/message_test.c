/* The message formats: what each reads, what it refuses and how it says so. */
#include "formats/json.h"
#include "formats/message.h"
#include "quantd/v1/models.pb-c.h"
#include "unit/message_fixture.h"

#define TENSOR (&quantd__v1__tensor__descriptor)
#define REQUEST (&quantd__v1__quantize_request__descriptor)
#define MODEL (&quantd__v1__model__descriptor)

static void *read_as(qd_message_reader *read, const ProtobufCMessageDescriptor *type, const char *bytes,
                     size_t size) {
    ProtobufCMessage *message;
    ASSERT_OK(read(type, bytes, size, &arena, &message, &error));
    return message;
}

static void *from_json(const ProtobufCMessageDescriptor *type, const char *text) {
    return read_as(qd_json_read, type, text, strlen(text));
}

static void assert_json_has(const void *message, const char *part) {
    const char *json = written(qd_json_write, message).data;
    ck_assert_msg(strstr(json, part), "%s lacks %s", json, part);
}

START_TEST(json_is_read_in_every_spelling) {
    static const char *const cases[][2] = {
        {"{}", "{\"name\":\"\",\"dtype\":\"\",\"shape\":[],\"values\":[],\"clipped\":0}"},
        {"\xef\xbb\xbf{\r\n\"name\" : \"a\" ,\r\n\"params\":null}\r\n", "\"name\":\"a\""},
        {"{\"shape\":[ 1.0 , \"2\",1e3,\n9007199254740993 ]}", "[1,2,1000,9007199254740993]"},
        {"{\"values\":[-0,\"NaN\",\"-Infinity\",\"0.5\",100000000000000000000]}",
         "[-0.0,\"NaN\",\"-Infinity\",0.5,1e20]"},
        {"{\"dtype\":\"f32\",\"values\":[0.10000000149011612,2,\"Infinity\",1e300]}",
         "[0.1,2.0,\"Infinity\",1e300]"},
        {"{\"dtype\":\"f64\",\"values\":[0.10000000149011612]}", "[0.10000000149011612]"},
        {"{\"dtype\":\"i8\",\"values\":[-3,0,7.5]}", "[-3,0,7.5]"},
        {"{\"dtype\":\"u64\",\"values\":[9223372036854775808]}", "[9.223372036854776e18]"},
        {"{\"data\":\"-_8\"}", "\"data\":\"+/8=\""},
        {"{\"data\":\"\\u002B\\/8=\"}", "\"data\":\"+/8=\""},
        {"{\"data\":\"AQ\"}", "\"data\":\"AQ==\""},
        {"{\"data\":\"\",\"sqnrDb\":0}", "\"data\":\"\",\"clipped\":0,\"sqnr_db\":0.0"},
        {"{\"params\":{\"zeroPoints\":[1],\"axis\":0}}", "\"zero_points\":[1],\"axis\":0"},
        {"{\"name\":\"]\\\\\\\"\\u00e9\\t\\ud83d\\ude00\"}", "\"]\\\\\\\"é\\u0009😀\""},
    };
    for (size_t index = 0; index < QD_COUNT(cases); index++)
        assert_json_has(from_json(TENSOR, cases[index][0]), cases[index][1]);
}
END_TEST

START_TEST(bad_json_is_explained) {
    static const char *const cases[][2] = {
        {"", "ends too soon"},
        {"[]", "expected an object"},
        {"{} x", "column 4: bad JSON: expected nothing"},
        {"\xff\xfe{", "UTF-16"},
        {"{\"tensors\":[{}", "column 12: the JSON ends too soon"},
        {"{\"tensors\":[{},{\"shap\":[]}]}",
         "tensors[1]: unknown field \"shap\"; Tensor has name, dtype, shape"},
        {"{\"tensors\":[{\"values\":[1,\n NaN]}]}",
         "line 2, column 2: tensors[0].values[1]: JSON has no bare NaN"},
        {"{\"tensors\":[{\"values\":[1e999,1]}]}", "values[0]: \"1e999\" is not a number within"},
        {"{\"tensors\":[{\"values\":[[1]]}]}", "one flat list"},
        {"{\"tensors\":[{\"values\":[1,null]}]}", "values[1]"},
        {"{\"tensors\":[{\"values\":[1 2]}]}", "expected , or ]"},
        {"{\"tensors\":[{\"shape\":[2.5]}]}", "shape[0]: \"2.5\" is not a whole number"},
        {"{\"tensors\":[{\"shape\":2}]}", "shape: expected a list"},
        {"{\"tensors\":[{\"data\":\"A\"}]}", "not base64"},
        {"{\"tensors\":{}}", "expected a list"},
        {"{\"tensors\":[{},]}", "column 15: JSON allows no trailing comma"},
        {"{\"packed\":true,\n}", "line 1, column 15: JSON allows no trailing comma"},
        {"{\"packed\":1}", "expected true or false, not 1"},
        {"{\"packed\":\"true\"}", "not the string \"true\""},
        {"{\"model\":7}", "expected a string"},
        {"{\"model\":\"a\\u0000\"}", "NUL"},
        {"{\"model\":\"\xe9\"}", "not UTF-8"},
        {"{\"model\":\"a,\n\"nan\":\"\"}", "column 10: bad JSON: this string does not end"},
        {"{\"tensors\":[ // it's [\n]}", "no comments"},
        {"{'model':1}", "double quotes"},
        {"{model:1}", "name in double quotes"},
        {"{\"params\":{\"scales\":[1,2,3]},\n\"nan\":\"\",\"nan\":\"\"}",
         "line 2, column 14: bad JSON: duplicate object key near '\"nan\"'"},
        {"{\"allow_missing\":true,\"allowMissing\":true}", "allow_missing: it is given twice"},
        {"{\"params\":{\"axis\":2147483648}}", "params.axis: \"2147483648\" is not"},
    };
    ProtobufCMessage *message;
    for (size_t index = 0; index < QD_COUNT(cases); index++)
        ASSERT_FAILS(
            qd_json_read(REQUEST, cases[index][0], strlen(cases[index][0]), &arena, &message, &error),
            QD_INVALID_ARGUMENT, cases[index][1]);
}
END_TEST

START_TEST(binary_bytes_point_into_the_input) {
    static const char wire[] = "\x0a\x05\x2a\x03xyz";
    const Quantd__V1__QuantizeRequest *request = read_as(qd_binary_read, REQUEST, wire, sizeof wire - 1);
    ck_assert_ptr_eq(request->tensors[0]->data.data, wire + 4);
    ck_assert_uint_eq(request->tensors[0]->data.len, 3);
}
END_TEST

START_TEST(binary_keeps_negative_zero) {
    const qd_buffer wire = written(
        qd_binary_write,
        from_json(MODEL,
                  "{\"entries\":[{\"name\":\"w\",\"params\":[{\"min_max\":{\"min\":-0.0,\"max\":2}}]}]}"));
    assert_json_has(read_as(qd_binary_read, MODEL, wire.data, wire.size),
                    "\"w\",\"params\":[{\"min_max\":{\"min\":-0.0,\"max\":2.0}}]");
}
END_TEST

START_TEST(parameters_fill_fields) {
    ProtobufCMessage *request = qd_message_new(REQUEST, &arena);
    ASSERT_OK(qd_message_set(request, "scheme.block_shape", "128, 64", &arena, &error));
    ASSERT_OK(qd_message_set(request, "scheme.blockShape", "1", &arena, &error));
    ASSERT_OK(qd_message_set(request, "scheme.axis", "0", &arena, &error));
    ASSERT_OK(qd_message_set(request, "packed", "true", &arena, &error));
    assert_json_has(request, "\"axis\":0,\"block_size\":0,\"block_shape\":[128,64,1]");
    assert_json_has(request, "\"packed\":true");
    static const char *const refused[][3] = {
        {"scheme.axis", "0", "scheme.axis: it is given twice"},
        {"scheme.size", "1", "scheme.size"},
        {"packed.x", "1", "\"packed.x\""},
        {"scheme", "i4", "scheme.FIELD"},
        {"tensors.name", "w", "in the body"},
        {"measure", "yes", "true or false"},
        {"params.scales", "1,,2", "params.scales[1]"},
        {"model", "\xff", "UTF-8"},
    };
    for (size_t index = 0; index < QD_COUNT(refused); index++)
        ASSERT_FAILS(qd_message_set(request, refused[index][0], refused[index][1], &arena, &error),
                     QD_INVALID_ARGUMENT, refused[index][2]);
}
END_TEST

START_TEST(plain_json_lives_in_the_arena) {
    json_t *value;
    ASSERT_OK(qd_json_parse("{\"a\":[1,2]} ", 12, &arena, &value, &error));
    ck_assert_int_eq(json_integer_value(json_array_get(json_object_get(value, "a"), 1)), 2);
    ASSERT_FAILS(qd_json_parse("{\"a\":1,\"a\":1}", 13, &arena, &value, &error), QD_INVALID_ARGUMENT,
                 "duplicate");
    qd_buffer output = {.arena = &arena};
    qd_json_string(&output, "a\xff\n\0", 4);
    ASSERT_OK(qd_buffer_finish(&output, &error));
    ck_assert_str_eq(output.data, "\"a\xef\xbf\xbd\\n\\u0000\"");
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_checked_fixture(tests, nullptr, close_arena);
    tcase_add_test(tests, json_is_read_in_every_spelling);
    tcase_add_test(tests, bad_json_is_explained);
    tcase_add_test(tests, binary_bytes_point_into_the_input);
    tcase_add_test(tests, binary_keeps_negative_zero);
    tcase_add_test(tests, parameters_fill_fields);
    tcase_add_test(tests, plain_json_lives_in_the_arena);
}
