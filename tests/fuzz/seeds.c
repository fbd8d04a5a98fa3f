/* Usage: fuzz_seeds FOLDER CONFIG CASES...
 * Writes the first inputs of each target under FOLDER/TARGET, from the cases and the rig's samples. */
#include "fuzz/fuzz.h"

#include "cli/commands.h"
#include "server/request.h"

#include <nettle/base16.h>
#include <sys/stat.h>
#include <xxhash.h>

#define BYTES(literal) ((rig_bytes){literal, sizeof(literal) - 1})

static const char *folder;
static qd_arena arena;

static void save(const char *target, rig_bytes seed) {
    mkdir(qd_sprintf(&arena, "%s/%s", folder, target), 0777);
    const unsigned long long name = XXH3_64bits(seed.data, seed.size);
    rig_write_file(qd_sprintf(&arena, "%s/%s/%016llx", folder, target, name), seed);
}

/* Each method, for i8. */
static void save_summaries(rig_bytes body) {
    for (char method = 0; method < 4; method++) {
        qd_buffer bytes = {.arena = &arena};
        qd_buffer_add(&bytes, (char[]){method, 8, 1, 0, 3}, 5);
        qd_buffer_add(&bytes, body.data, body.size);
        save("summaries", (rig_bytes){bytes.data, bytes.size});
    }
}

/* The reverse of fuzz_request. */
static void save_request(const rig_request *request) {
    const uint8_t choices[] = {(uint8_t)(request->operation - qd_operations), (uint8_t)request->media,
                               (uint8_t)request->reply_media, (uint8_t)request->part,
                               (uint8_t)(request->is_rpc * FUZZ_RPC | request->is_gzipped * FUZZ_GZIPPED |
                                         request->spools * FUZZ_SPOOLS)};
    qd_buffer bytes = {.arena = &arena};
    qd_buffer_add(&bytes, choices, sizeof choices);
    qd_buffer_add(&bytes, request->query, strlen(request->query) + 1);
    qd_buffer_add(&bytes, request->body.data, request->body.size);
    const rig_bytes seed = {bytes.data, bytes.size};
    save("operations", seed);
    if (request->is_gzipped)
        return;
    if (qd_media_types[request->media].file)
        save("tensor_files", seed);
    if (rig_body_type(request) == &quantd__v1__model__descriptor)
        save("models", seed);
    if (request->operation == qd_operation_named("Merge") && request->media == QD_MEDIA_PROTO)
        save_summaries(request->body);
    save("messages", seed);
}

static void save_forms(const rig_request *json) {
    rig_request forms[RIG_MOST_FORMS];
    for (size_t index = rig_forms(json, &arena, forms); index-- > 0;)
        save_request(&forms[index]);
}

/* The route's {segments} as a query, with the names that the rig's store knows. */
static const char *query_of(const qd_operation *operation, const char *own) {
    qd_buffer query = {.arena = &arena};
    qd_buffer_printf(&query, "%s", own ? own : "");
    for (const char *at = operation->route; (at = strchr(at, '{')); at++)
        qd_buffer_printf(&query, "&%.*s=%c", (int)strcspn(at + 1, "}"), at + 1, at[1]);
    return query.data;
}

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static rig_bytes body_of(const json_t *step) {
    const char *hex = text_at(step, "hex"), *text = text_at(step, "text");
    const size_t size = hex    ? strlen(hex)
                        : text ? strlen(text)
                               : json_dumpb(json_object_get(step, "json"), nullptr, 0, JSON_COMPACT);
    char *bytes = qd_alloc(&arena, size);
    rig_bytes body = {text ? text : bytes, size};
    struct base16_decode_ctx decoder;
    base16_decode_init(&decoder);
    if (hex)
        base16_decode_update(&decoder, &body.size, (uint8_t *)bytes, size, hex);
    else
        json_dumpb(json_object_get(step, "json"), bytes, size, JSON_COMPACT);
    return body;
}

static void save_step(const json_t *step) {
    char *rest = qd_strdup(&arena, text_at(step, "call"));
    const char *verb = strsep(&rest, " "), *path = strsep(&rest, "?");
    const char *type = text_at(json_object_get(step, "json"), "type");
    if (type)
        save("mlir", (rig_bytes){type, strlen(type)});
    rig_request request = {.body = body_of(step), .is_rpc = strstr(path, QD_RPC_PREFIX)};
    qd_error error;
    if (qd_request_route(&(qd_head){nullptr, verb, path}, &request.operation, &error) != QD_OK)
        return;
    request.query = request.is_rpc ? "" : query_of(request.operation, rest);
    const char *content_type = text_at(step, "content_type");
    const qd_media *media = content_type ? qd_media_find(content_type, strlen(content_type)) : nullptr;
    request.media = request.reply_media = media ? (int)(media - qd_media_types) : QD_MEDIA_JSON;
    if (media || request.is_rpc)
        save_request(&request);
    else
        save_forms(&request);
}

static void save_cases(const char *path) {
    json_error_t fault;
    json_t *cases = json_load_file(path, JSON_ALLOW_NUL, &fault), *one, *step;
    REQUIRE(cases, "%s: %s", path, fault.text);
    size_t outer, inner;
    json_array_foreach(cases, outer, one) {
        json_array_foreach(json_object_get(one, "steps"), inner, step) {
            save_step(step);
        }
    }
    json_decref(cases);
}

/* The first byte picks the parser. The configuration's settings are all comments, so each is also saved bare.
 */
static void save_settings(const char *config_path) {
    save("settings", BYTES("\0\0\0\2application/x-npy; a=b\0identity\0application/json;q=0.5, */*;q=0.1"));
    save("settings", BYTES("\0\4\1\2application/proto\0gzip\0-"));
    save("settings",
         BYTES("\1\xEF\xBB\xBF# tokens\r\nread 0123456789abcdef ada\nwrite fedcba9876543210 # ci\n"));
    save("settings",
         BYTES("\2listen = 'unix:/run/q', [::1]:80\ndata_dir: \"a\" # b\nmax-file = 2 GiB\n[c]\n"));
    save("settings", BYTES("\3{\"workflows\":[\"w\"],\"w\":{\"steps\":[\"a\",\"b\"],"
                           "\"a\":{\"one-cmd\":\"one-quantize\",\"commands\":{\"force_quantparam\":\"True\","
                           "\"tensor_name\":[\"x\",\"y\"],\"scale\":[\"0.5\",2.5],\"zero_point\":[1,\"2\"]}},"
                           "\"b\":{\"one-cmd\":\"one-quantize\",\"commands\":{\"copy_quantparam\":true,"
                           "\"src_tensor_name\":\"x\",\"dst_tensor_name\":\"z\",\"verbose\":\"True\"}}}}"));
    const rig_bytes config = rig_read_file(config_path, &arena);
    for (char *rest = qd_strndup(&arena, config.data, config.size), *line; (line = strsep(&rest, "\n"));) {
        const char *seed = qd_sprintf(&arena, "\2%s\n", line + strspn(line, "# "));
        if (strchr(line, '='))
            save("settings", (rig_bytes){seed, strlen(seed)});
    }
}

static void save_http(const rig_request *json) {
    static const char *const headers[] = {
        "", "If-Match: \"3\"\r\nConnect-Timeout-Ms: 5000\r\nX-Request-Id: a-1\r\nExpect: 100-continue\r\n",
        "If-None-Match: *\r\nOrigin: http://localhost\r\nAccept: application/x-npy;q=0.5, */*;q=0.1\r\n"};
    rig_request forms[RIG_MOST_FORMS];
    for (size_t index = rig_forms(json, &arena, forms); index-- > 0;)
        save("http", rig_as_http(&forms[index], headers[index % QD_COUNT(headers)], &arena));
    save("http", BYTES("GET /metrics HTTP/1.1\r\nHost: [::1]:80\r\n\r\nHEAD /readyz HTTP/1.0\r\n\r\n"));
}

/* Each command's example, as words. */
static void save_commands() {
    for (const qd_command *command = qd_commands; command->name; command++) {
        char *seed = qd_sprintf(&arena, "\4%s", command->example);
        const size_t size = strlen(seed);
        for (char *space = seed; (space = memchr(space, ' ', size - (size_t)(space - seed)));)
            *space = '\0';
        save("settings", (rig_bytes){seed, size});
    }
    save("settings", BYTES("\5\xEF\xBB\xBF 0123456789abcdef\r\n"));
    save("settings",
         BYTES("\6\x36\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"U8\",\"shape\":[2],\"data_offsets\":[0,2]}} ab"));
}

/* The choices of checkpoints_fuzz.c, then config.json, the index, two shards' headers and the values. */
static void save_checkpoints() {
    static const char texts[] =
        "{'model_type':'llama','vocab_size':3,'architectures':['Llama'],'limit':[-Infinity],"
        "'quantization_config':null,'part':{'model_type':'gpt2','tie_word_embeddings':false}}\0"
        "{'weight_map':{'wte.weight':'a.safetensors','0.k_proj.weight':'b.safetensors'}}\0"
        "{'wte.weight':{'dtype':'F16','shape':[3,8],'data_offsets':[0,48]},'__metadata__':{'a':'b'},"
        "'0.q_proj.weight':{'dtype':'BF16','shape':[2,64],'data_offsets':[48,304]}}\0"
        "{'0.k_proj.weight':{'dtype':'F32','shape':[3,64],'data_offsets':[0,768]},"
        "'0.experts.1.w2.weight':{'dtype':'F64','shape':[9,3],'data_offsets':[768,984]}}\0<=>?!";
    for (char choice = 0; choice < 32; choice++) {
        qd_buffer bytes = {.arena = &arena};
        qd_buffer_add(&bytes, (char[]){choice, (char)(choice / 4), (char)(choice % 3)}, 3);
        for (size_t at = 0; at + 1 < sizeof texts; at++)
            qd_buffer_add(&bytes, texts[at] == '\'' ? "\"" : texts + at, 1);
        save("checkpoints", (rig_bytes){bytes.data, bytes.size});
    }
}

int main(int count, char **arguments) {
    REQUIRE(count > 3, "usage: fuzz_seeds FOLDER CONFIG CASES...");
    folder = arguments[1];
    save_settings(arguments[2]);
    save_commands();
    save_checkpoints();
    for (int index = 3; index < count; index++)
        save_cases(arguments[index]);
    for (const rig_sample *sample = rig_samples; sample->operation; sample++) {
        const rig_request request = rig_request_of(sample, &arena);
        save_forms(&request);
        save_http(&request);
    }
    qd_arena_close(&arena);
}
