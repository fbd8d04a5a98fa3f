#include "checkpoint/stream.h"

#include "checkpoint/compressed.h"
#include "quant/layout.h"

#include <pthread.h>
#include <sys/mman.h>

constexpr int STRIP_ELEMENTS = 128 << 10;
constexpr int FEWEST_STRIP_ELEMENTS = 16 << 10;
constexpr int COPIED_AT_ONCE = 256 << 10;
constexpr int ROUND_STRIPS = 256; /* between two reports of progress */
constexpr int ROUND_SCALES = 1 << 20;
constexpr int CONVERTED_AT_ONCE = 1 << 16;

typedef struct transfer transfer;

/* Strips are worked on in rounds, by one lane for each thread, or as many as there is room for. */
struct transfer {
    qd_stream *stream;
    qd_code (*run_strip)(transfer *self, int64_t first, int64_t end, char *room, qd_tally *tally,
                         qd_error *error);
    size_t from;
    qd_places places;
    int64_t count, strip; /* elements, and about as many as a strip has */
    size_t lanes, lane_bytes;
    /* Unless it is a copy. */
    const qd_weight *weight;
    const qd_plan *plan;
    int64_t unit; /* that strips are multiples of, or 0 where the plan says */
    /* Of the round. */
    atomic_int_least64_t next_strip;
    int64_t end_strip;
    pthread_mutex_t lock; /* of the rest, and of the stream's error */
    int64_t failed_strip;
    qd_tally tally;
};

static int64_t strip_start(const transfer *self, int64_t strip) {
    const int64_t index = QD_MIN(strip * self->strip, self->count);
    if (!self->unit)
        return qd_plan_cut_after(self->plan, index);
    return QD_MIN(qd_divide_up(index, self->unit) * self->unit, self->count);
}

static void run_lane(void *argument, size_t lane) {
    transfer *self = argument;
    char *room = self->stream->room + lane * self->lane_bytes;
    qd_tally tally = {};
    qd_error error = {};
    int64_t strip;
    while ((strip = atomic_fetch_add(&self->next_strip, 1)) < self->end_strip) {
        const int64_t first = strip_start(self, strip), end = strip_start(self, strip + 1);
        if (first < end && self->run_strip(self, first, end, room, &tally, &error) != QD_OK)
            break;
    }
    pthread_mutex_lock(&self->lock);
    if (strip < QD_MIN(self->failed_strip, self->end_strip)) {
        self->failed_strip = strip;
        *self->stream->error = error;
    }
    self->tally.clipped += tally.clipped;
    self->tally.signal += tally.signal;
    self->tally.noise += tally.noise;
    pthread_mutex_unlock(&self->lock);
}

static qd_code run_round(transfer *self, int64_t first_strip, int64_t end_strip) {
    qd_executor *executor = self->stream->executor;
    self->next_strip = first_strip;
    self->end_strip = self->failed_strip = end_strip;
    self->lanes = QD_MIN(QD_STREAM_BYTES / self->lane_bytes,
                         (size_t)QD_MIN(executor->threads, end_strip - first_strip));
    executor->split(executor, self->lanes, run_lane, self);
    return self->failed_strip < end_strip ? self->stream->error->code : QD_OK;
}

static qd_code copy_strip(transfer *self, int64_t first, int64_t end, char *room, qd_tally *,
                          qd_error *error) {
    const size_t size = (size_t)(end - first);
    QD_TRY(qd_file_read(self->stream->input, self->from + (size_t)first, room, size, error));
    return qd_file_write(self->stream->output, self->places.elements + (size_t)first, room, size, error);
}

qd_code qd_stream_copy(qd_stream *stream, size_t from, size_t to, size_t size) {
    transfer self = {stream,
                     copy_strip,
                     from,
                     {.elements = to},
                     (int64_t)size,
                     COPIED_AT_ONCE,
                     .lane_bytes = COPIED_AT_ONCE,
                     .unit = 1,
                     .lock = PTHREAD_MUTEX_INITIALIZER};
    const int64_t strips = qd_divide_up(self.count, self.strip);
    for (int64_t first = 0, end; first < strips; first = end) {
        end = QD_MIN(first + ROUND_STRIPS / 8, strips);
        QD_TRY(run_round(&self, first, end));
        stream->advance(stream, (size_t)(strip_start(&self, end) - strip_start(&self, first)));
    }
    return QD_OK;
}

/* compressed-tensors packs codes as unsigned numbers, and stores the others signed. */
static uint8_t sign_change(const transfer *self) {
    const qd_form *form = self->weight->form;
    const bool is_signed = qd_traits(self->plan->params.storage.dtype)->is_signed;
    return form && is_signed == (form->format == QD_PACKED) ? (uint8_t)(1 << (form->bits - 1)) : 0;
}

/* Packs up to a word of one-byte codes that lie `stride` apart. */
static uint32_t pack_word(const transfer *self, const uint8_t *codes, int64_t count, int64_t stride) {
    const int bits = self->weight->form->bits;
    const uint32_t change = sign_change(self), mask = (1U << bits) - 1;
    uint32_t word = 0;
    for (int64_t index = 0; index < QD_MIN(count, 32 / bits); index++)
        word |= ((codes[index * stride] ^ change) & mask) << (index * bits);
    return word;
}

/* The words in a row whose codes do not fill the last one, or else 0. */
static int64_t padded_words(const transfer *self) {
    const qd_form *form = self->weight->form;
    const int64_t columns = self->weight->shape.dims[1];
    const bool is_padded = form && form->format == QD_PACKED && columns * form->bits % 32;
    return is_padded ? qd_divide_up(columns * form->bits, 32) : 0;
}

static qd_code write_padded_rows(const transfer *self, int64_t first, int64_t end, const uint8_t *codes,
                                 uint32_t *words, qd_error *error) {
    const int64_t columns = self->weight->shape.dims[1], in_a_word = 32 / self->weight->form->bits;
    size_t count = 0;
    for (const uint8_t *row = codes; row < codes + (end - first); row += columns)
        for (int64_t column = 0; column < columns; column += in_a_word)
            words[count++] = pack_word(self, row + column, columns - column, 1);
    const size_t at = (size_t)(first / columns * padded_words(self)) * sizeof *words;
    return qd_file_write(self->stream->output, self->places.elements + at, words, count * sizeof *words,
                         error);
}

static size_t aligned(size_t size) {
    return (size + 63) / 64 * 64;
}

static qd_code quantize_strip(transfer *self, int64_t first, int64_t end, char *room, qd_tally *tally,
                              qd_error *error) {
    const qd_stream *stream = self->stream;
    const qd_dtype real = self->weight->dtype, stored = self->plan->output_dtype;
    const size_t input_size = qd_dtype_bytes(real, end - first), size = qd_dtype_bytes(stored, end - first);
    void *codes = room + aligned(input_size);
    QD_TRY(qd_file_read(stream->input, self->from + qd_dtype_bytes(real, first), room, input_size, error));
    qd_executor *helpers = self->lanes < (size_t)stream->executor->threads ? stream->executor : nullptr;
    QD_TRY(qd_plan_run(self->plan, first, end, room, codes, helpers, tally, error));
    if (padded_words(self))
        return write_padded_rows(self, first, end, codes, (uint32_t *)((char *)codes + aligned(size)), error);
    const uint64_t change =
        sign_change(self) * (qd_traits(stored)->bits == 4 ? 0x1111111111111111U : 0x0101010101010101U);
    for (size_t index = 0; change && index < aligned(size) / sizeof change; index++)
        ((uint64_t *)codes)[index] ^= change;
    return qd_file_write(stream->output, self->places.elements + qd_dtype_bytes(stored, first), codes, size,
                         error);
}

/* Cuts the tensor into strips, and tells whether the longest fits, with the scales that it computes. */
static bool cut_strips(transfer *self, bool computes_scales) {
    const qd_weight *weight = self->weight;
    const qd_form *form = weight->form;
    if (form && computes_scales) {
        const int64_t rows = form->strategy == QD_BY_TENSOR ? weight->shape.dims[0]
                             : form->is_symmetric           ? QD_MAX(form->rows, 1)
                                                            : 32 / form->bits;
        self->unit = rows * weight->shape.dims[1];
    } else {
        self->unit = form ? weight->shape.dims[1] : 0;
    }
    /* As many for each thread, since all wait for the slowest before the next tensor. */
    const int64_t threads = self->stream->executor->threads;
    const int64_t strips = qd_divide_up(self->count, STRIP_ELEMENTS * threads) * threads;
    self->strip = QD_MAX(qd_divide_up(self->count, strips), FEWEST_STRIP_ELEMENTS);
    self->strip = strip_start(self, 1);
    int64_t longest = 0;
    for (int64_t strip = 0; strip * self->strip < self->count; strip++)
        longest = QD_MAX(longest, strip_start(self, strip + 1) - strip_start(self, strip));
    const int64_t words = padded_words(self) ? longest / weight->shape.dims[1] * padded_words(self) : 0;
    const int64_t scales = computes_scales ? longest / (self->count / self->plan->params.count) : 0;
    self->lane_bytes = aligned(qd_dtype_bytes(weight->dtype, longest)) +
                       aligned(qd_dtype_bytes(self->plan->output_dtype, longest)) +
                       aligned(qd_dtype_bytes(QD_I32, words));
    return self->lane_bytes + qd_dtype_bytes(QD_F64, scales) <= QD_STREAM_BYTES;
}

static qd_code write_array(const transfer *self, qd_array array, qd_dtype dtype, size_t place, int64_t first,
                           int64_t end) {
    const qd_stream *stream = self->stream;
    for (int64_t count; first < end; first += count) {
        count = QD_MIN(end - first, CONVERTED_AT_ONCE);
        const void *values = (const char *)array.data + qd_dtype_bytes(array.dtype, first);
        if (array.dtype != dtype) {
            QD_TRY(qd_convert(array.dtype, values, dtype, stream->room, count, stream->error));
            values = stream->room;
        }
        QD_TRY(qd_file_write(stream->output, place + qd_dtype_bytes(dtype, first), values,
                             qd_dtype_bytes(dtype, count), stream->error));
    }
    return QD_OK;
}

/* Each word holds the zero points of one group in several rows. Their low bytes are all that it needs. */
static qd_code write_packed_zero_points(const transfer *self, int64_t first, int64_t end) {
    const qd_params *params = &self->plan->params;
    const int64_t groups = params->count / self->weight->shape.dims[0],
                  in_a_word = 32 / self->weight->form->bits;
    const int64_t width = (int64_t)qd_dtype_bytes(params->zero_points.dtype, 1);
    uint32_t *words = (uint32_t *)self->stream->room;
    size_t count = 0;
    for (int64_t row = first; row < end; row += groups * in_a_word)
        for (int64_t group = 0; group < groups; group++)
            words[count++] =
                pack_word(self, (const uint8_t *)params->zero_points.data + (row + group) * width,
                          (end - row) / groups, groups * width);
    return qd_file_write(self->stream->output,
                         self->places.zero_points + qd_dtype_bytes(QD_I32, first / in_a_word), words,
                         count * sizeof *words, self->stream->error);
}

static qd_code write_params(const transfer *self, qd_dtype scale_dtype, int64_t first, int64_t end) {
    const qd_params *params = &self->plan->params;
    const qd_form *form = self->weight->form;
    QD_TRY(write_array(self, params->scales, scale_dtype, self->places.scales, first, end));
    if (form)
        return form->is_symmetric ? QD_OK : write_packed_zero_points(self, first, end);
    return write_array(self, params->zero_points, params->storage.dtype, self->places.zero_points, first,
                       end);
}

/* Address space for all of a tensor's scales and zero points. Only a round's are in memory at a time. Few
 * need none. */
typedef struct {
    char *start;
    size_t size;
} mapping;

static qd_code run_rounds(transfer *self, const mapping *computed, qd_dtype scale_dtype) {
    const qd_plan *plan = self->plan;
    const int64_t strips = qd_divide_up(self->count, self->strip);
    const int64_t most =
        QD_MAX(QD_MIN(strips / qd_divide_up(plan->params.count, ROUND_SCALES), ROUND_STRIPS), 1);
    for (int64_t strip = 0; strip < strips; strip += most) {
        const int64_t end_strip = QD_MIN(strip + most, strips);
        const int64_t first = strip_start(self, strip), end = strip_start(self, end_strip);
        QD_TRY(run_round(self, strip, end_strip));
        if (computed)
            QD_TRY(write_params(self, scale_dtype, qd_layout_scale(&plan->layout, first),
                                qd_layout_scale(&plan->layout, end)));
        if (computed && computed->start && end < self->count)
            madvise(computed->start, computed->size, MADV_DONTNEED);
        self->stream->advance(self->stream, qd_dtype_bytes(self->weight->dtype, end - first));
    }
    return computed ? QD_OK : write_params(self, scale_dtype, 0, plan->params.count);
}

static qd_code quantize(qd_stream *stream, qd_weight *weight, qd_plan *plan, const qd_places *places,
                        const mapping *computed) {
    const qd_dtype scale_dtype = qd_stored_scale_dtype(weight, plan);
    transfer self = {stream,      quantize_strip,   weight->offset, *places,
                     plan->count, .weight = weight, .plan = plan,   .lock = PTHREAD_MUTEX_INITIALIZER};
    if (computed && !cut_strips(&self, true)) {
        QD_TRY(qd_stream_solve(stream, weight, plan));
        computed = nullptr;
    }
    if (!computed && !cut_strips(&self, false))
        return qd_fail(stream->error, QD_TOO_LARGE, "one of its rows takes more than %d MiB",
                       QD_STREAM_BYTES >> 20);
    QD_TRY(run_rounds(&self, computed, scale_dtype));
    weight->tally = self.tally;
    return QD_OK;
}

qd_code qd_stream_quantize(qd_stream *stream, qd_weight *weight, qd_plan *plan, const qd_places *places) {
    if (!weight->scheme)
        return quantize(stream, weight, plan, places, nullptr);
    const qd_params *params = &plan->params;
    const size_t scales_size = aligned(qd_dtype_bytes(params->scales.dtype, params->count));
    mapping computed = {.size = scales_size + qd_dtype_bytes(params->zero_points.dtype, params->count)};
    if (computed.size <= QD_FEW_PARAMS_BYTES) {
        qd_plan_bind(plan, stream->few_params, stream->few_params + scales_size);
        return quantize(stream, weight, plan, places, &(mapping){});
    }
    computed.start = mmap(nullptr, computed.size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (computed.start == MAP_FAILED)
        return qd_fail(stream->error, QD_RESOURCE_EXHAUSTED, "no room for its scales: %m");
    qd_plan_bind(plan, computed.start, computed.start + scales_size);
    const qd_code code = quantize(stream, weight, plan, places, &computed);
    munmap(computed.start, computed.size);
    return code;
}
