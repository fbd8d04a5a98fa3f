/* Writes a converted checkpoint: its shards under their old names, their index, config.json and the rest. */
#include "checkpoint/convert.h"

#include "checkpoint/compressed.h"
#include "checkpoint/stream.h"

#include <fcntl.h>

constexpr int FLUSH_STEP = 8 << 20; /* bytes of input */

typedef struct {
    qd_stream stream;
    qd_conversion *conversion;
    qd_sink *sink;
    qd_file output;
    qd_arena scratch; /* for one file at a time */
    qd_arena framing; /* and for one layout of its header */
    size_t done, flushed, total;
} writer;

static void advance(qd_stream *stream, size_t bytes) {
    writer *self = (writer *)stream;
    self->done += bytes;
    self->sink->progress(self->sink, self->done, self->total);
    if (self->done - self->flushed < FLUSH_STEP)
        return;
    /* The disk works meanwhile, so that little is left for the sync at the end, which reports any error. */
    sync_file_range(self->output.descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    self->flushed = self->done;
}

static qd_code describe_plain(writer *self, const qd_weight *weight, qd_tensor *tensor) {
    qd_plan plan;
    QD_TRY(qd_weight_plan(self->conversion, weight, &plan));
    tensor->dtype = plan.output_dtype;
    tensor->scale_dtype = qd_stored_scale_dtype(weight, &plan);
    tensor->clipped = INT64_MAX; /* takes the most room in the header, until it is known */
    tensor->params = QD_NEW(&self->scratch, qd_params, 1);
    if (!tensor->params)
        return qd_no_room(&self->scratch, self->stream.error);
    *tensor->params = plan.params;
    return QD_OK;
}

/* The tensors that stand for a weight in the output, each with only a suffix for a name. */
static size_t parts_of(const qd_weight *weight, qd_tensor parts[QD_MOST_PARTS]) {
    if (weight->form)
        return qd_compressed_parts(weight, parts);
    *parts = (qd_tensor){.name = "", .dtype = weight->dtype, .shape = weight->shape};
    return 1;
}

static qd_code describe_shard(writer *self, const qd_shard *shard, qd_tensors *tensors) {
    const qd_conversion *conversion = self->conversion;
    *tensors =
        (qd_tensors){.items = qd_alloc(&self->scratch, shard->count * QD_MOST_PARTS * sizeof(qd_tensor)),
                     .is_quantized = !conversion->is_compressed_tensors,
                     .metadata = shard->metadata,
                     .model = conversion->model,
                     .profile = qd_profile_name(conversion->profile)};
    if (!tensors->items)
        return qd_no_room(&self->scratch, conversion->error);
    for (const qd_weight *weight = shard->weights; weight < shard->weights + shard->count; weight++) {
        qd_tensor *parts = tensors->items + tensors->count;
        const size_t count = parts_of(weight, parts);
        tensors->count += count;
        for (qd_tensor *part = parts; part < parts + count; part++)
            if (!(part->name = qd_sprintf(&self->scratch, "%s%s", weight->name, part->name)))
                return qd_no_room(&self->scratch, conversion->error);
        if (qd_is_quantized(weight) && !weight->form)
            QD_TRY(describe_plain(self, weight, parts));
    }
    return QD_OK;
}

/* `places` are those of its `count` parts. */
static qd_code write_weight(writer *self, qd_weight *weight, const qd_places *places, size_t count) {
    if (!qd_is_quantized(weight))
        return qd_stream_copy(&self->stream, weight->offset, places->elements, qd_weight_bytes(weight));
    qd_places where = *places;
    if (count > QD_SCALES_PART)
        where.scales = places[QD_SCALES_PART].elements;
    if (count > QD_SHAPE_PART)
        QD_TRY(qd_file_write(&self->output, places[QD_SHAPE_PART].elements, weight->shape.dims,
                             2 * sizeof(int64_t), self->stream.error));
    if (count > QD_ZERO_POINTS_PART)
        where.zero_points = places[QD_ZERO_POINTS_PART].elements;
    qd_plan plan;
    QD_TRY(qd_weight_plan(self->conversion, weight, &plan));
    return qd_stream_quantize(&self->stream, weight, &plan, &where);
}

static qd_code write_shard(writer *self, const qd_shard *shard) {
    qd_error *error = self->stream.error;
    qd_tensors tensors;
    qd_file_frame frame;
    QD_TRY(describe_shard(self, shard, &tensors));
    qd_arena_close(&self->framing);
    QD_TRY(qd_safetensors_frame(&tensors, 0, &self->framing, &frame, error));
    QD_TRY(self->sink->open(self->sink, shard->name, &self->output));
    self->stream.input = &shard->file;
    size_t first = 0;
    for (qd_weight *weight = shard->weights; weight < shard->weights + shard->count; weight++) {
        const size_t count = parts_of(weight, (qd_tensor[QD_MOST_PARTS]){});
        QD_TRY_IN(write_weight(self, weight, frame.places + first, count), error, "tensor \"%s\"",
                  weight->name);
        tensors.items[first].clipped = weight->tally.clipped;
        first += count;
    }
    if (tensors.is_quantized) {
        qd_arena_close(&self->framing);
        QD_TRY(qd_safetensors_frame(&tensors, frame.header.size, &self->framing, &frame, error));
    }
    return qd_file_write(&self->output, 0, frame.header.data, frame.header.size, error);
}

static qd_code write_text(writer *self, const char *name, qd_buffer *text) {
    QD_TRY(qd_buffer_finish(text, self->stream.error));
    QD_TRY(self->sink->open(self->sink, name, &self->output));
    return qd_file_write(&self->output, 0, text->data, text->size, self->stream.error);
}

/* A shard's own header is checked for names that clash, but only the index sees those of two shards. */
static qd_code map_weight(writer *self, qd_buffer *text, const qd_shard *shard, const qd_weight *weight) {
    qd_tensor parts[QD_MOST_PARTS];
    size_t count = parts_of(weight, parts);
    if (qd_is_quantized(weight) && !weight->form) {
        parts[count++].name = QD_SCALE_SUFFIX;
        parts[count++].name = QD_ZERO_POINT_SUFFIX;
    }
    for (size_t index = 0; index < count && !text->failed; index++) {
        const char *name = qd_sprintf(&self->scratch, "%s%s", weight->name, parts[index].name);
        if (!name)
            return qd_no_room(&self->scratch, self->stream.error);
        if (*parts[index].name && qd_checkpoint_find(&self->conversion->checkpoint, name))
            return qd_invalid(self->stream.error,
                              "\"%.200s\" needs the name \"%.200s\", which another tensor has", weight->name,
                              name);
        qd_buffer_text(text, text->data[text->size - 1] == '{' ? "\n    " : ",\n    ");
        qd_json_string(text, name, strlen(name));
        qd_buffer_text(text, ": ");
        qd_json_string(text, shard->name, strlen(shard->name));
    }
    return QD_OK;
}

static qd_code write_index(writer *self) {
    const qd_checkpoint *checkpoint = &self->conversion->checkpoint;
    size_t total = 0;
    for (size_t index = 0; index < checkpoint->weight_count; index++)
        total += checkpoint->weights[index]->output_bytes;
    qd_buffer text = {.arena = &self->scratch};
    qd_buffer_printf(&text, "{\n  \"metadata\": {\"total_size\": %zu},\n  \"weight_map\": {", total);
    for (const qd_shard *shard = checkpoint->shards; shard < checkpoint->shards + checkpoint->shard_count;
         shard++)
        for (size_t index = 0; index < shard->count; index++)
            QD_TRY(map_weight(self, &text, shard, &shard->weights[index]));
    qd_buffer_text(&text, "\n  }\n}\n");
    return write_text(self, checkpoint->index_name, &text);
}

static qd_code write_config(writer *self) {
    const qd_conversion *conversion = self->conversion;
    const qd_hf_config *config = &conversion->checkpoint.config;
    qd_buffer text = {.arena = &self->scratch}, quantization = {.arena = &self->scratch};
    if (conversion->is_compressed_tensors) {
        QD_TRY(qd_compressed_config(conversion, &quantization));
        qd_hf_config_write(config, quantization.data, &text);
    } else if (config->text) {
        qd_buffer_text(&text, config->text);
    } else {
        return QD_OK;
    }
    return write_text(self, QD_CONFIG_NAME, &text);
}

static qd_code copy_extra(writer *self, const qd_extra *extra) {
    if (extra->is_folder)
        return self->sink->make_folder(self->sink, extra->name);
    const char *path = qd_sprintf(&self->scratch, "%s/%s", self->conversion->checkpoint.path, extra->name);
    qd_file *input = QD_NEW(&self->scratch, qd_file, 1);
    if (!path || !input)
        return qd_no_room(&self->scratch, self->stream.error);
    QD_TRY(qd_file_open(path, &self->scratch, input, self->stream.error));
    QD_TRY(self->sink->open(self->sink, extra->name, &self->output));
    self->stream.input = input;
    return qd_stream_copy(&self->stream, 0, 0, input->size);
}

/* The small files go first, so that one that cannot be read is found before the long work. */
static qd_code write_files(writer *self) {
    const qd_checkpoint *checkpoint = &self->conversion->checkpoint;
    for (size_t index = 0; index < checkpoint->extra_count; index++, qd_arena_close(&self->scratch))
        if (!checkpoint->extras[index].reason)
            QD_TRY(copy_extra(self, &checkpoint->extras[index]));
    QD_TRY(write_config(self));
    qd_arena_close(&self->scratch);
    if (checkpoint->index_name)
        QD_TRY(write_index(self));
    for (size_t index = 0; index < checkpoint->shard_count; index++) {
        qd_arena_close(&self->scratch);
        QD_TRY(write_shard(self, &checkpoint->shards[index]));
    }
    return QD_OK;
}

qd_code qd_conversion_write(qd_conversion *conversion, qd_executor *executor, qd_sink *sink) {
    const qd_checkpoint *checkpoint = &conversion->checkpoint;
    writer self = {.conversion = conversion, .sink = sink};
    self.stream = (qd_stream){executor,
                              qd_alloc(conversion->arena, QD_STREAM_BYTES),
                              qd_alloc(conversion->arena, QD_FEW_PARAMS_BYTES),
                              .output = &self.output,
                              .advance = advance,
                              .error = conversion->error};
    if (!self.stream.room || !self.stream.few_params)
        return qd_no_room(conversion->arena, conversion->error);
    for (size_t index = 0; index < checkpoint->weight_count; index++)
        self.total += qd_weight_bytes(checkpoint->weights[index]);
    for (size_t index = 0; index < checkpoint->extra_count; index++)
        if (!checkpoint->extras[index].reason && !checkpoint->extras[index].is_folder)
            self.total += checkpoint->extras[index].size;
    const qd_code code = write_files(&self);
    qd_arena_close(&self.framing);
    qd_arena_close(&self.scratch);
    return code;
}
