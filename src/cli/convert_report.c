#include "cli/convert_report.h"

#include "cli/print.h"
#include "formats/names.h"

#include <inttypes.h>
#include <math.h>

constexpr int WORST_SHOWN = 5;

/* Tensors that are treated alike. */
typedef struct {
    const char *treatment;
    const qd_weight *first;
    size_t count, input_bytes, output_bytes;
    qd_tally tally;
} kind;

typedef struct {
    qd_cli *cli;
    const qd_conversion *conversion;
    bool is_dry;
    kind *kinds, all;
    size_t kind_count;
    const kind **kind_of; /* for each tensor */
} report;

/* "i4 symmetric, groups of 64". */
static qd_code describe(const qd_conversion *conversion, const qd_weight *weight, qd_buffer *text) {
    qd_plan plan;
    QD_TRY(qd_weight_plan(conversion, weight, &plan));
    const qd_params *params = &plan.params;
    const qd_scheme *scheme = weight->scheme;
    text->size = 0;
    qd_buffer_printf(text, "%s%s, ", qd_storage_text(&params->storage).text,
                     !scheme             ? " as given"
                     : scheme->symmetric ? " symmetric"
                                         : "");
    if (params->granularity == QD_PER_TENSOR)
        qd_buffer_text(text, "one scale");
    else if (params->granularity == QD_PER_AXIS)
        qd_buffer_printf(text, "along axis %d", params->axis);
    else if (scheme && scheme->block_size)
        qd_buffer_printf(text, "groups of %" PRId64, scheme->block_size);
    else
        qd_buffer_printf(text, "blocks of %s", qd_shape_text(&params->block_shape).text);
    return qd_buffer_finish(text, conversion->error);
}

static void count_in(kind *sum, const qd_weight *weight) {
    sum->count++;
    sum->input_bytes += qd_weight_bytes(weight);
    sum->output_bytes += weight->output_bytes;
    sum->tally.signal += weight->tally.signal;
    sum->tally.noise += weight->tally.noise;
}

static qd_code sort_into_kinds(report *self) {
    const qd_checkpoint *checkpoint = &self->conversion->checkpoint;
    qd_arena *arena = self->cli->arena;
    qd_buffer text = {.arena = arena};
    qd_names known;
    QD_TRY(qd_names_init(&known, checkpoint->weight_count, arena, self->cli->error));
    self->kinds = qd_alloc(arena, checkpoint->weight_count * sizeof(kind));
    self->kind_of = QD_NEW(arena, const kind *, checkpoint->weight_count);
    if (!self->kinds || !self->kind_of)
        return qd_cli_no_room(self->cli);
    for (size_t index = 0; index < checkpoint->weight_count; index++) {
        const qd_weight *weight = checkpoint->weights[index];
        if (!weight->reason)
            QD_TRY(describe(self->conversion, weight, &text));
        const char *treatment = weight->reason ? weight->reason : text.data;
        size_t place = qd_names_find(&known, treatment, strlen(treatment));
        if (place == QD_NO_INDEX) {
            if (!(treatment = qd_strdup(arena, treatment)))
                return qd_cli_no_room(self->cli);
            place = self->kind_count++;
            qd_names_add(&known, treatment, strlen(treatment), place);
            self->kinds[place] = (kind){.treatment = treatment, .first = weight};
        }
        self->kind_of[index] = &self->kinds[place];
        count_in(&self->kinds[place], weight);
        count_in(&self->all, weight);
    }
    return QD_OK;
}

static void add_sizes(qd_table *table, const kind *sum) {
    qd_buffer_printf(qd_table_cell(table), "%zu", sum->count);
    qd_buffer_text(qd_table_cell(table), qd_size_text(sum->input_bytes).text);
}

static qd_code print_quantized(const report *self) {
    qd_table table = qd_table_new(self->cli, "QUANTIZED TENSORS BEFORE AFTER SQNR_DB");
    for (const kind *sum = self->kinds; sum < self->kinds + self->kind_count; sum++) {
        if (sum->first->reason)
            continue;
        qd_buffer_text(qd_table_cell(&table), sum->treatment);
        add_sizes(&table, sum);
        qd_buffer_text(qd_table_cell(&table), qd_size_text(sum->output_bytes).text);
        qd_buffer *ratio = qd_table_cell(&table);
        if (!self->is_dry)
            qd_buffer_printf(ratio, "%.2f", qd_tally_sqnr_db(&sum->tally));
    }
    return qd_table_print(self->cli, &table);
}

/* Prints a table and an empty line before it, unless it has no rows. */
static qd_code print_next(qd_cli *cli, qd_table *table) {
    if (table->count > table->columns)
        putchar('\n');
    return qd_table_print(cli, table);
}

static qd_code print_left_alone(const report *self) {
    qd_table table = qd_table_new(self->cli, "LEFT_ALONE TENSORS SIZE WHY");
    for (const kind *sum = self->kinds; sum < self->kinds + self->kind_count; sum++) {
        if (!sum->first->reason)
            continue;
        qd_buffer_printf(qd_table_cell(&table), "%s%s", sum->first->name, sum->count > 1 ? ", ..." : "");
        add_sizes(&table, sum);
        qd_buffer_text(qd_table_cell(&table), sum->treatment);
    }
    return print_next(self->cli, &table);
}

static qd_code print_worst(const report *self) {
    const qd_checkpoint *checkpoint = &self->conversion->checkpoint;
    const qd_weight *worst[WORST_SHOWN + 1];
    size_t count = 0;
    for (size_t index = 0; index < checkpoint->weight_count; index++) {
        const qd_weight *weight = checkpoint->weights[index];
        if (weight->reason)
            continue;
        size_t place = count;
        for (; place && qd_tally_sqnr_db(&worst[place - 1]->tally) > qd_tally_sqnr_db(&weight->tally);
             place--)
            worst[place] = worst[place - 1];
        worst[place] = weight;
        count = QD_MIN(count + 1, WORST_SHOWN);
    }
    qd_table table = qd_table_new(self->cli, "WORST SHAPE SQNR_DB");
    for (size_t index = 0; index < count; index++) {
        qd_buffer_text(qd_table_cell(&table), worst[index]->name);
        qd_buffer_text(qd_table_cell(&table), qd_shape_text(&worst[index]->shape).text);
        qd_buffer_printf(qd_table_cell(&table), "%.2f", qd_tally_sqnr_db(&worst[index]->tally));
    }
    return print_next(self->cli, &table);
}

static qd_code print_not_copied(const report *self) {
    const qd_checkpoint *checkpoint = &self->conversion->checkpoint;
    qd_table table = qd_table_new(self->cli, "NOT_COPIED WHY");
    for (size_t index = 0; index < checkpoint->extra_count; index++) {
        if (!checkpoint->extras[index].reason)
            continue;
        qd_buffer_text(qd_table_cell(&table), checkpoint->extras[index].name);
        qd_buffer_text(qd_table_cell(&table), checkpoint->extras[index].reason);
    }
    return print_next(self->cli, &table);
}

static qd_code print_each(const report *self) {
    const qd_checkpoint *checkpoint = &self->conversion->checkpoint;
    qd_table table = qd_table_new(self->cli, "TENSOR DTYPE SHAPE RULE BECOMES");
    for (size_t index = 0; index < checkpoint->weight_count; index++) {
        const qd_weight *weight = checkpoint->weights[index];
        qd_buffer_text(qd_table_cell(&table), weight->name);
        qd_buffer_text(qd_table_cell(&table), qd_traits(weight->dtype)->name);
        qd_buffer_text(qd_table_cell(&table), qd_shape_text(&weight->shape).text);
        qd_buffer *rule = qd_table_cell(&table);
        if (weight->entry != QD_NO_INDEX)
            qd_buffer_printf(rule, "%zu", weight->entry);
        qd_buffer_printf(qd_table_cell(&table), "%s%s", weight->reason ? "left alone: " : "",
                         self->kind_of[index]->treatment);
    }
    QD_TRY(qd_table_print(self->cli, &table));
    putchar('\n');
    return QD_OK;
}

static const char *format_name(const qd_conversion *conversion) {
    return conversion->is_compressed_tensors ? "compressed-tensors" : "safetensors";
}

static qd_code print_tables(const report *self) {
    const char *model = self->conversion->model;
    if (self->is_dry)
        QD_TRY(print_each(self));
    QD_TRY(print_quantized(self));
    if (!self->is_dry)
        QD_TRY(print_worst(self));
    QD_TRY(print_left_alone(self));
    QD_TRY(print_not_copied(self));
    putchar('\n');
    return qd_say(self->cli, "%s %s as %s%s%s: %s of tensors, from %s.",
                  self->is_dry ? "Would write" : "Wrote", self->cli->operands[1],
                  format_name(self->conversion), *model ? ", by " : "", model,
                  qd_size_text(self->all.output_bytes).text, qd_size_text(self->all.input_bytes).text);
}

static void write_string(qd_buffer *text, const char *before, const char *value) {
    qd_buffer_text(text, before);
    qd_json_string(text, value, strlen(value));
}

static void write_ratio(qd_buffer *text, const qd_tally *tally) {
    const double ratio = qd_tally_sqnr_db(tally);
    if (isfinite(ratio))
        qd_buffer_printf(text, ",\"sqnr_db\":%.4f", ratio);
    else
        qd_buffer_printf(text, ",\"sqnr_db\":\"%s\"",
                         isnan(ratio) ? "NaN"
                         : ratio > 0  ? "Infinity"
                                      : "-Infinity");
}

static void write_tensor(const report *self, size_t index, qd_buffer *text) {
    const qd_weight *weight = self->conversion->checkpoint.weights[index];
    write_string(text, index ? ",{\"name\":" : "{\"name\":", weight->name);
    qd_buffer_printf(text, ",\"dtype\":\"%s\",\"shape\":%s,\"input_bytes\":%zu,\"output_bytes\":%zu",
                     qd_traits(weight->dtype)->name, qd_shape_text(&weight->shape).text,
                     qd_weight_bytes(weight), weight->output_bytes);
    if (weight->entry != QD_NO_INDEX)
        qd_buffer_printf(text, ",\"entry\":%zu", weight->entry);
    write_string(text,
                 weight->reason ? ",\"left_alone\":" : ",\"quantized\":", self->kind_of[index]->treatment);
    if (!weight->reason && !self->is_dry) {
        qd_buffer_printf(text, ",\"clipped\":%" PRId64, weight->tally.clipped);
        write_ratio(text, &weight->tally);
    }
    qd_buffer_text(text, "}");
}

static qd_code print_json(const report *self) {
    const qd_conversion *conversion = self->conversion;
    const qd_checkpoint *checkpoint = &conversion->checkpoint;
    qd_buffer text = {.arena = self->cli->arena};
    write_string(&text, "{\"model\":", conversion->model);
    qd_buffer_printf(&text, ",\"format\":\"%s\",\"profile\":\"%s\",\"input_bytes\":%zu,\"output_bytes\":%zu",
                     format_name(conversion), qd_profile_name(conversion->profile), self->all.input_bytes,
                     self->all.output_bytes);
    if (!self->is_dry)
        write_ratio(&text, &self->all.tally);
    qd_buffer_text(&text, ",\"tensors\":[");
    for (size_t index = 0; index < checkpoint->weight_count; index++)
        write_tensor(self, index, &text);
    qd_buffer_text(&text, "],\"not_copied\":[");
    for (size_t index = 0, count = 0; index < checkpoint->extra_count; index++) {
        if (!checkpoint->extras[index].reason)
            continue;
        write_string(&text, count++ ? ",{\"name\":" : "{\"name\":", checkpoint->extras[index].name);
        write_string(&text, ",\"reason\":", checkpoint->extras[index].reason);
        qd_buffer_text(&text, "}");
    }
    qd_buffer_text(&text, "]}");
    QD_TRY(qd_buffer_finish(&text, self->cli->error));
    qd_print_lines(stdout, text.data);
    return QD_OK;
}

qd_code qd_report_conversion(qd_cli *cli, const qd_conversion *conversion, bool is_dry) {
    report self = {.cli = cli, .conversion = conversion, .is_dry = is_dry};
    QD_TRY(sort_into_kinds(&self));
    return qd_wants_json(cli) ? print_json(&self) : print_tables(&self);
}
