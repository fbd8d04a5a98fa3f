/* The small parsers: content negotiation, the tokens file, the configuration file, ONE's workflows, the
 * command line's arguments, a client's token file, and a checkpoint's header as the command line reads it. */
#include "fuzz/fuzz.h"

#include "cli/arguments.h"
#include "cli/endpoint.h"
#include "cli/input.h"
#include "cli/workflow.h"
#include "server/config.h"
#include "server/negotiate.h"
#include "server/tokens.h"

#include <getopt.h>
#include <sys/mman.h>

static qd_error error;

/* The path of a file that holds the input. */
static char *as_file(const fuzz_input *input) {
    static char path[32];
    if (!*path)
        snprintf(path, sizeof path, "/proc/self/fd/%d", memfd_create("input", MFD_CLOEXEC));
    rig_write_file(path, (rig_bytes){input->data, input->size});
    return path;
}

static const char *header(fuzz_input *input) {
    const char *value = fuzz_string(input);
    return strcmp(value, "-") == 0 ? nullptr : value;
}

static void negotiate(fuzz_input *input) {
    const qd_operation *operation = &qd_operations[fuzz_choice(input, qd_operation_count)];
    qd_envelope envelope = {.is_rpc = fuzz_choice(input, 2)};
    envelope.body_size = (int64_t)fuzz_choice(input, 3) - 1;
    const char *type = header(input), *encoding = header(input), *accept = header(input);
    if (!fuzz_accepts(qd_negotiate(operation, type, encoding, accept, &envelope, &error), &error))
        return;
    if (envelope.request && envelope.request->file)
        REQUIRE(operation->tensor_handler && !envelope.is_rpc && !envelope.is_gzipped, "%s", type);
    if (envelope.reply->file)
        REQUIRE(operation->reply_kind == QD_REPLY_TENSORS && !envelope.is_rpc, "%s", envelope.reply->name);
}

static void read_tokens(fuzz_input *input) {
    qd_tokens tokens;
    if (fuzz_accepts(qd_tokens_parse(input->data, input->size, input->arena, &tokens, &error), &error))
        REQUIRE(tokens.count > 0 && !qd_tokens_find(&tokens, ""), "%zu tokens", tokens.count);
}

static void read_config(fuzz_input *input) {
    char *const arguments[] = {"--config", as_file(input), "--data-dir", "unused"};
    qd_config config;
    if (fuzz_accepts(qd_config_load(&config, QD_COUNT(arguments), arguments, input->arena, &error), &error))
        REQUIRE(config.listen.count > 0 && config.workers > 0 && config.limits.memory_budget_bytes > 0 &&
                    config.limits.max_jobs > 0,
                "a daemon could not start with this");
}

static void read_workflow(fuzz_input *input) {
    qd_given no_flags[1];
    qd_cli cli = {.given = no_flags, .arena = input->arena, .error = &error};
    qd_forcing forcing = {.pins.arena = input->arena, .copies.arena = input->arena};
    if (fuzz_accepts(qd_read_workflow(&cli, as_file(input), &forcing), &error))
        REQUIRE(forcing.pins.size || forcing.copies.size, "the workflow does nothing");
}

/* No command is run, and no file that the arguments name is opened. */
static void read_arguments(fuzz_input *input) {
    const bool names_a_file = memmem(input->data, input->size, "--config", strlen("--config"));
    char *arguments[64] = {"quantd"};
    int count = 0;
    while (input->size && count < (int)QD_COUNT(arguments) - 1)
        arguments[count++] = fuzz_string(input);
    qd_cli cli = {.arena = input->arena, .error = &error};
    const char *group;
    optind = 1;
    if (!fuzz_accepts(qd_parse_arguments(&cli, count, arguments, &group), &error) || !cli.command ||
        cli.wants_help)
        return;
    qd_config config;
    ProtobufCMessage *request;
    if (cli.command->takes_settings && !names_a_file)
        fuzz_accepts(qd_config_load(&config, (int)cli.operand_count, cli.operands, input->arena, &error),
                     &error);
    else if (cli.operation && fuzz_accepts(qd_make_request(&cli, (void *)&request), &error))
        fuzz_write(request, QD_MEDIA_JSON, input->arena);
}

/* The handle is only set up, and never connects. */
static void read_client_token(fuzz_input *input) {
    static CURL *curl;
    curl = curl ? curl : curl_easy_init();
    qd_given file = {&(qd_flag){.name = "token-file"}, as_file(input)};
    qd_cli cli = {.given = &file, .given_count = 1, .arena = input->arena, .error = &error};
    qd_endpoint endpoint;
    fuzz_accepts(qd_endpoint_find(&cli, curl, &endpoint), &error);
}

static void read_checkpoint_header(fuzz_input *input) {
    qd_cli cli = {.arena = input->arena, .error = &error};
    qd_tensors tensors;
    fuzz_accepts(qd_input_tensors(&cli, as_file(input), &tensors), &error);
}

void fuzz(fuzz_input *input) {
    static void (*const parsers[])(fuzz_input *) = {
        negotiate,      read_tokens,       read_config,           read_workflow,
        read_arguments, read_client_token, read_checkpoint_header};
    parsers[fuzz_choice(input, QD_COUNT(parsers))](input);
}
