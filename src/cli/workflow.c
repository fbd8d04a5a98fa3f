#include "cli/workflow.h"

#include "cli/input.h"
#include "formats/names.h"

#include <strings.h>

constexpr int MOST_COLUMNS = 3;

/* A switch of one-quantize, and the options that go with it: each has one value, or a list of them. */
typedef struct {
    const char *name;
    const char *columns[MOST_COLUMNS + 1];
} action;

static const action force = {"force_quantparam", {"tensor_name", "scale", "zero_point"}};
static const action copy = {"copy_quantparam", {"src_tensor_name", "dst_tensor_name"}};

/* These are about ONE's files and logs, whose place the model takes. */
static const char *const incidental[] = {"input_path", "output_path", "verbose", nullptr};

typedef struct {
    qd_cli *cli;
    qd_forcing *forcing;
    qd_names written, copied; /* the tensors that steps have set so far, and those that they have read */
} reader;

qd_code qd_forcing_add_pin(qd_cli *cli, qd_forcing *forcing, const char *name, const char *scale,
                           const char *zero_point) {
    ProtobufCMessage *pin = qd_message_new(&quantd__v1__pin__descriptor, cli->arena);
    if (!pin)
        return qd_cli_no_room(cli);
    const char *const fields[] = {"name", "scale", "zero_point"}, *values[] = {name, scale, zero_point};
    for (size_t index = 0; index < QD_COUNT(fields); index++)
        QD_TRY_IN(qd_message_set(pin, fields[index], values[index], cli->arena, cli->error), cli->error,
                  "tensor \"%s\"", name);
    qd_buffer_add(&forcing->pins, (void *)&pin, sizeof(void *));
    return qd_buffer_finish(&forcing->pins, cli->error);
}

static bool is_among(const char *name, const char *const *names) {
    for (; *names; names++)
        if (strcmp(*names, name) == 0)
            return true;
    return false;
}

static bool is_on(const json_t *options, const action *wanted) {
    const json_t *value = json_object_get(options, wanted->name);
    return json_is_true(value) || (json_is_string(value) && !strcasecmp(json_string_value(value), "True"));
}

static size_t column_length(const json_t *column) {
    return json_is_array(column) ? json_array_size(column) : column != nullptr;
}

/* onecc takes every value as a string. Numbers are taken too. */
static qd_code read_cell(qd_cli *cli, const json_t *options, const char *key, size_t row, const char **text) {
    const json_t *column = json_object_get(options, key);
    const json_t *value = json_is_array(column) ? json_array_get(column, row) : column;
    if (json_is_string(value))
        *text = json_string_value(value);
    else if (json_is_integer(value))
        *text = qd_sprintf(cli->arena, "%lld", json_integer_value(value));
    else if (json_is_real(value))
        *text = qd_sprintf(cli->arena, "%.17g", json_real_value(value));
    else
        return qd_invalid(cli->error, "%s must be a string, a number or a list of them", key);
    return *text ? QD_OK : qd_cli_no_room(cli);
}

/* ONE runs steps in order, but a version has no order: a copy always follows its source. */
static qd_code note_write(reader *state, const char *name) {
    if (qd_names_add(&state->written, name, strlen(name), 0) != QD_NO_INDEX)
        return qd_invalid(state->cli->error, "tensor \"%.256s\" is set twice; keep one", name);
    if (qd_names_find(&state->copied, name, strlen(name)) != QD_NO_INDEX)
        return qd_invalid(
            state->cli->error,
            "tensor \"%.256s\" is set after it was copied; here the copy would follow it, and in "
            "ONE it would not",
            name);
    return QD_OK;
}

static qd_code read_row(reader *state, const json_t *options, const action *kind, size_t row) {
    const char *cells[MOST_COLUMNS] = {"", "", ""};
    for (size_t index = 0; kind->columns[index]; index++)
        QD_TRY(read_cell(state->cli, options, kind->columns[index], row, &cells[index]));
    if (kind == &force) {
        QD_TRY(note_write(state, cells[0]));
        return qd_forcing_add_pin(state->cli, state->forcing, cells[0], cells[1], cells[2]);
    }
    QD_TRY(note_write(state, cells[1]));
    qd_names_add(&state->copied, cells[0], strlen(cells[0]), 0);
    qd_buffer_add(&state->forcing->copies, &(qd_copy){cells[0], cells[1]}, sizeof(qd_copy));
    return qd_buffer_finish(&state->forcing->copies, state->cli->error);
}

static qd_code read_options(reader *state, json_t *options, const action *kind) {
    qd_error *error = state->cli->error;
    const char *key;
    json_t *value;
    json_object_foreach(options, key, value) {
        if (strcmp(key, kind->name) != 0 && !is_among(key, kind->columns) && !is_among(key, incidental))
            return qd_invalid(error, "\"%.64s\" cannot be honoured beside %s; remove it", key, kind->name);
    }
    const size_t rows = column_length(json_object_get(options, kind->columns[0]));
    for (const char *const *column = kind->columns; *column; column++) {
        const size_t length = column_length(json_object_get(options, *column));
        if (length == 0)
            return qd_invalid(error, "%s needs %s", kind->name, *column);
        if (length != rows)
            return qd_invalid(error, "%s has %zu values, but %s has %zu", kind->columns[0], rows, *column,
                              length);
    }
    for (size_t row = 0; row < rows; row++)
        QD_TRY(read_row(state, options, kind, row));
    return QD_OK;
}

static qd_code read_step(reader *state, const json_t *step) {
    const char *program = json_string_value(json_object_get(step, "one-cmd"));
    json_t *options = json_object_get(step, "commands");
    if (!program || !json_is_object(options) || json_object_size(step) != 2)
        return qd_invalid(state->cli->error, "it must be an object of \"one-cmd\" and \"commands\"");
    if (strcmp(program, "one-quantize") == 0 && (is_on(options, &force) || is_on(options, &copy)))
        return read_options(state, options, is_on(options, &force) ? &force : &copy);
    return qd_invalid(state->cli->error,
                      "it runs %.64s without force_quantparam or copy_quantparam, which cannot be honoured; "
                      "name the steps to take with --step",
                      program);
}

static bool lists(const json_t *list, const char *name) {
    for (size_t index = 0; index < json_array_size(list); index++) {
        const char *item = json_string_value(json_array_get(list, index));
        if (item && strcmp(item, name) == 0)
            return true;
    }
    return false;
}

static bool is_chosen(const qd_cli *cli, const char *step) {
    for (const qd_given *given = cli->given; given < cli->given + cli->given_count; given++)
        if (strcmp(given->flag->name, "step") == 0 && strcmp(given->value, step) == 0)
            return true;
    return !qd_flag_value(cli, "step");
}

static qd_code check_step_names(qd_cli *cli, json_t *workflow, const json_t *steps) {
    for (const qd_given *given = cli->given; given < cli->given + cli->given_count; given++)
        if (strcmp(given->flag->name, "step") == 0 && !lists(steps, given->value))
            return qd_invalid(cli->error, "\"steps\" has no \"%.64s\"", given->value);
    if (json_object_get(workflow, "cfg-reference"))
        return qd_invalid(cli->error,
                          "\"cfg-reference\" cannot be honoured; write the steps out in the file");
    if (json_array_size(steps) == 0)
        return qd_invalid(cli->error, "\"steps\" must list its steps");
    return QD_OK;
}

static qd_code read_steps(reader *state, json_t *workflow) {
    qd_cli *cli = state->cli;
    const json_t *steps = json_object_get(workflow, "steps");
    QD_TRY(check_step_names(cli, workflow, steps));
    for (size_t index = 0; index < json_array_size(steps); index++) {
        const char *name = json_string_value(json_array_get(steps, index));
        if (!name)
            return qd_invalid(cli->error, "steps[%zu] must be a step's name", index);
        if (is_chosen(cli, name))
            QD_TRY_IN(read_step(state, json_object_get(workflow, name)), cli->error, "step \"%s\"", name);
    }
    return QD_OK;
}

static qd_code read_root(reader *state, const json_t *root) {
    qd_cli *cli = state->cli;
    if (json_object_get(root, "layers"))
        return qd_invalid(cli->error, "\"layers\" cannot be honoured: a quant_config file chooses dtypes and "
                                      "granularities, and holds no forced or copied parameters");
    const json_t *names = json_object_get(root, "workflows");
    const char *name = qd_flag_value(cli, "workflow"), *first = json_string_value(json_array_get(names, 0));
    if (!first)
        return qd_invalid(cli->error,
                          "it is no workflow file of onecc's, which lists names in \"workflows\"");
    if (!name && json_array_size(names) > 1)
        return qd_invalid(cli->error, "it has %zu workflows; choose one, as in --workflow %.64s",
                          json_array_size(names), first);
    name = name ? name : first;
    if (!json_is_object(json_object_get(root, name)))
        return qd_invalid(cli->error, "it has no workflow \"%.64s\"", name);
    QD_TRY_IN(read_steps(state, json_object_get(root, name)), cli->error, "workflow \"%s\"", name);
    return QD_OK;
}

qd_code qd_read_workflow(qd_cli *cli, const char *path, qd_forcing *forcing) {
    qd_buffer text;
    json_t *root;
    QD_TRY(qd_input_read(cli, path, &text));
    QD_TRY_IN(qd_json_parse(text.data, text.size, cli->arena, &root, cli->error), cli->error, "%s",
              qd_input_name(path));
    /* A comma follows each tensor's name, or another value of its row. */
    size_t most = 1;
    for (const char *at = text.data; (at = strchr(at, ',')); at++)
        most++;
    reader state = {.cli = cli, .forcing = forcing};
    QD_TRY(qd_names_init(&state.written, most, cli->arena, cli->error));
    QD_TRY(qd_names_init(&state.copied, most, cli->arena, cli->error));
    QD_TRY_IN(read_root(&state, root), cli->error, "%s", qd_input_name(path));
    return QD_OK;
}
