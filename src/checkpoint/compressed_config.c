/* quantization_config, which tells a loader the form of each module. The loader's names are not always the
 * file's: it adds and drops prefixes, renames layers, and has heads that the file lacks. So where all layers
 * have one form the target is their class, and otherwise a module goes by the end of its name. */
#include "checkpoint/compressed.h"

#include "checkpoint/roles.h"

#include <ctype.h>
#include <inttypes.h>

static const char *const format_names[] = {"pack-quantized", "int-quantized", "float-quantized"};

/* The last parts of some modules' names. */
typedef struct {
    const qd_form *form; /* of the first of them */
    bool is_ambiguous, is_written;
} ending;

typedef struct {
    const qd_checkpoint *checkpoint;
    qd_names names;
    ending *endings;
    qd_buffer *text;
} writer;

static bool is_module(const qd_weight *weight) {
    return weight->shape.rank == 2 && qd_ends_with(weight->name, ".weight");
}

static bool starts_part(const char *name, size_t at) {
    return at == 0 || name[at - 1] == '.';
}

static qd_code list_endings(writer *self, qd_arena *arena, qd_error *error) {
    const qd_checkpoint *checkpoint = self->checkpoint;
    size_t most = 0, count = 0;
    for (size_t index = 0; index < checkpoint->weight_count; index++)
        for (const char *at = checkpoint->weights[index]->name; *at; at++)
            most += *at == '.';
    QD_TRY(qd_names_init(&self->names, most, arena, error));
    self->endings = qd_alloc(arena, most * sizeof(ending));
    if (!self->endings)
        return qd_no_room(arena, error);
    for (size_t index = 0; index < checkpoint->weight_count; index++) {
        const qd_weight *weight = checkpoint->weights[index];
        const size_t length = is_module(weight) ? qd_module_length(weight->name) : 0;
        for (size_t at = 0; at < length; at++) {
            if (!starts_part(weight->name, at))
                continue;
            const size_t known = qd_names_add(&self->names, weight->name + at, length - at, count);
            if (known == QD_NO_INDEX)
                self->endings[count++] = (ending){.form = weight->form};
            else if (self->endings[known].form != weight->form)
                self->endings[known].is_ambiguous = true;
        }
    }
    return QD_OK;
}

static void write_item(qd_buffer *text, int indent, const char *item, size_t length) {
    qd_buffer_printf(text, "%s\n%*s", text->size && text->data[text->size - 1] == '[' ? "" : ",", indent, "");
    qd_json_string(text, item, length);
}

static void write_pattern(qd_buffer *text, int indent, const char *start, const char *literal,
                          size_t length) {
    qd_buffer pattern = {.arena = text->arena};
    qd_buffer_printf(&pattern, "re:%s", start);
    for (size_t at = 0; at < length; at++)
        qd_buffer_printf(&pattern, "%s%c",
                         ispunct((unsigned char)literal[at]) && literal[at] != '_' ? "\\" : "", literal[at]);
    qd_buffer_text(&pattern, length ? "$" : "");
    text->failed |= pattern.failed;
    write_item(text, indent, pattern.data, pattern.size);
}

/* Writes the shortest ending that no module of another form has, and tells whether there is one. transformers
 * finds the experts' group by that word. */
static bool write_ending(writer *self, int indent, const char *name) {
    const size_t length = qd_module_length(name);
    const char *experts = strstr(name, QD_EXPERTS);
    for (size_t at = experts ? (size_t)(experts - name) + 2 : length; at-- > 0;) {
        if (!starts_part(name, at) ||
            (isdigit((unsigned char)name[at]) && !memchr(name + at, '.', length - at)))
            continue;
        ending *end = &self->endings[qd_names_find(&self->names, name + at, length - at)];
        if (end->is_ambiguous)
            continue;
        if (!end->is_written)
            write_pattern(self->text, indent, "(.*\\.)?", name + at, length - at);
        end->is_written = true;
        return true;
    }
    return false;
}

/* Names the modules of a form. With null, those that are left alone and may be linear layers. */
static void write_modules(writer *self, int indent, const qd_form *form,
                          const bool is_by_role[QD_ROLE_COUNT]) {
    for (size_t index = 0; index < self->checkpoint->weight_count; index++) {
        const qd_weight *weight = self->checkpoint->weights[index];
        if (!is_module(weight) || weight->form != form || weight->role == &qd_conv1d)
            continue;
        const bool is_by_pattern = !form && weight->role && is_by_role[weight->role - qd_roles];
        const bool has_ending = !is_by_pattern && write_ending(self, indent, weight->name);
        /* transformers warns of each target that only repeats another. */
        if (!form || !has_ending)
            write_item(self->text, indent, weight->name, qd_module_length(weight->name));
    }
}

static void write_weights(const qd_form *form, qd_buffer *text) {
    static const char *const strategies[] = {"tensor", "channel", "group", "block"};
    qd_buffer_printf(text, "{\"num_bits\": %d, \"type\": \"%s\", \"symmetric\": %s, \"strategy\": \"%s\", ",
                     form->bits, form->format == QD_FLOATS ? "float" : "int",
                     form->is_symmetric ? "true" : "false", strategies[form->strategy]);
    if (form->strategy == QD_BY_GROUP)
        qd_buffer_printf(text, "\"group_size\": %" PRId64 ", ", form->columns);
    if (form->strategy == QD_BY_BLOCK)
        qd_buffer_printf(text, "\"block_structure\": [%" PRId64 ", %" PRId64 "], ", form->rows,
                         form->columns);
    qd_buffer_text(text, "\"dynamic\": false}");
}

/* Kernels for tiles take activations in groups of the tiles' width. */
static void write_activations(const qd_form *form, qd_buffer *text) {
    if (!form->has_activations) {
        qd_buffer_text(text, "null");
        return;
    }
    qd_buffer_printf(text, "{\"num_bits\": 8, \"type\": \"%s\", \"symmetric\": true, \"strategy\": ",
                     form->format == QD_FLOATS ? "float" : "int");
    if (form->strategy == QD_BY_BLOCK)
        qd_buffer_printf(text, "\"group\", \"group_size\": %" PRId64, form->columns);
    else
        qd_buffer_text(text, "\"token\"");
    qd_buffer_text(text, ", \"dynamic\": true}");
}

typedef struct {
    const qd_form **forms; /* those in use */
    size_t form_count;
    bool is_by_role[QD_ROLE_COUNT]; /* all its modules are left alone, so its pattern can name them */
} survey;

static qd_code take_survey(const qd_conversion *conversion, survey *found) {
    const qd_checkpoint *checkpoint = &conversion->checkpoint;
    *found = (survey){.forms = QD_NEW(conversion->arena, const qd_form *, checkpoint->weight_count)};
    if (!found->forms)
        return qd_no_room(conversion->arena, conversion->error);
    for (size_t kind = 0; kind < QD_ROLE_COUNT; kind++)
        found->is_by_role[kind] = qd_roles[kind].is_linear;
    for (size_t index = 0; index < checkpoint->weight_count; index++) {
        const qd_weight *weight = checkpoint->weights[index];
        size_t known = 0;
        while (known < found->form_count && found->forms[known] != weight->form)
            known++;
        if (weight->form && known == found->form_count)
            found->forms[found->form_count++] = weight->form;
        if (weight->form && weight->role)
            found->is_by_role[weight->role - qd_roles] = false;
    }
    return QD_OK;
}

static void write_group(writer *self, const survey *found, size_t index) {
    const qd_form *form = found->forms[index];
    qd_buffer *text = self->text;
    qd_buffer_printf(text, "%s\n      \"group_%zu\": {\n        \"format\": \"%s\",\n        \"weights\": ",
                     index ? "," : "", index, format_names[form->format]);
    write_weights(form, text);
    qd_buffer_text(text, ",\n        \"input_activations\": ");
    write_activations(form, text);
    qd_buffer_text(text, ",\n        \"targets\": [");
    if (found->form_count == 1)
        qd_buffer_text(text, "\"Linear\"");
    else
        write_modules(self, 10, form, found->is_by_role);
    qd_buffer_text(text, "]\n      }");
}

static void write_ignored(writer *self, const survey *found) {
    qd_buffer_text(self->text, "\"ignore\": [");
    if (!qd_checkpoint_find(self->checkpoint, "lm_head.weight"))
        write_item(self->text, 6, "lm_head", strlen("lm_head"));
    write_modules(self, 6, nullptr, found->is_by_role);
    for (size_t kind = 0; kind < QD_ROLE_COUNT; kind++)
        if (found->is_by_role[kind])
            write_pattern(self->text, 6, qd_roles[kind].pattern, "", 0);
    qd_buffer_text(self->text, "\n    ]");
}

/* transformers unpacks weights at the first forward pass, unless it is told to while it loads. Models such as
 * T5 and wav2vec2 touch them earlier. That other way knows only one form, and leaves activations in float. */
static bool must_unpack_early(const qd_hf_config *config, const survey *found) {
    const char *architecture =
        json_string_value(json_array_get(qd_hf_config_value(config, "architectures", 0), 0));
    if (found->form_count > 1 || !architecture || qd_ends_with(architecture, "ForCausalLM"))
        return false;
    return !found->forms[0]->has_activations ||
           json_is_true(qd_hf_config_value(config, "is_encoder_decoder", 0));
}

static const char *common_format(const survey *found) {
    for (size_t index = 1; index < found->form_count; index++)
        if (found->forms[index]->format != found->forms[0]->format)
            return "mixed-precision";
    return format_names[found->forms[0]->format];
}

qd_code qd_compressed_config(const qd_conversion *conversion, qd_buffer *text) {
    writer self = {.checkpoint = &conversion->checkpoint, .text = text};
    survey found;
    QD_TRY(take_survey(conversion, &found));
    if (found.form_count > 1 &&
        json_is_true(qd_hf_config_value(&conversion->checkpoint.config, "is_encoder_decoder", 0)))
        return qd_invalid(conversion->error,
                          "transformers cannot run an encoder-decoder model with %zu schemes in "
                          "compressed-tensors; use one",
                          found.form_count);
    QD_TRY(list_endings(&self, text->arena, conversion->error));
    qd_buffer_text(text, "{\n    \"quant_method\": \"compressed-tensors\",\n");
    qd_buffer_printf(text, "    \"format\": \"%s\",\n", common_format(&found));
    qd_buffer_text(text, "    \"quantization_status\": \"compressed\",\n");
    if (must_unpack_early(&conversion->checkpoint.config, &found))
        qd_buffer_text(text, "    \"dequantize\": true,\n");
    qd_buffer_text(text, "    \"config_groups\": {");
    for (size_t index = 0; index < found.form_count; index++)
        write_group(&self, &found, index);
    qd_buffer_text(text, "\n    },\n    ");
    write_ignored(&self, &found);
    qd_buffer_text(text, "\n  }");
    return qd_buffer_finish(text, conversion->error);
}
