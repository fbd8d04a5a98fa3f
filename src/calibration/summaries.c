#include "calibration/summaries.h"

#include "formats/message.h"

#include <inttypes.h>

constexpr int ALL_LOW_BITS = 0xffff;

qd_code qd_check_calibration_name(const char *name, qd_error *error) {
    const size_t length = strlen(name);
    if (!length || length > QD_MAX_CALIBRATION_NAME)
        return qd_invalid(error, "calibration has %zu bytes; it must have 1 to %d", length,
                          QD_MAX_CALIBRATION_NAME);
    return QD_OK;
}

/* Adding +0 makes a -0 into +0, so that equal summaries have equal bytes. */
static float plain(float value) {
    return value + 0.0F;
}

static qd_code read_channels(const Quantd__V1__Channels *message, qd_arena *arena, qd_channels *channels,
                             qd_error *error) {
    const size_t count = message->n_min;
    if (message->n_max != count)
        return qd_invalid(error, "min has %zu values and max has %zu; give one of each for a channel", count,
                          message->n_max);
    if (message->has_axis_case ? message->axis < 0 : !message->has_axis_from_end_case)
        return qd_invalid(error, "give axis, which is 0 or more, or axis_from_end, which is -1 or less");
    float *ends = qd_alloc(arena, 2 * count * sizeof *ends);
    if (!ends)
        return qd_no_room(arena, error);
    *channels = (qd_channels){.are_kept = true,
                              .axis = message->has_axis_case ? message->axis : -1,
                              .axis_from_end = message->has_axis_from_end_case ? message->axis_from_end : 0,
                              .count = (int64_t)count,
                              .min = ends,
                              .max = ends + count};
    for (size_t channel = 0; channel < count; channel++) {
        channels->min[channel] = plain(message->min[channel]);
        channels->max[channel] = plain(message->max[channel]);
    }
    return QD_OK;
}

static qd_code read_keys(const Quantd__V1__TensorSummary *message, qd_arena *arena, qd_summary *summary,
                         qd_error *error) {
    if (message->bins.len)
        return qd_invalid(error, "bins and keys are both given; give one");
    if (message->n_counts != message->n_keys)
        return qd_invalid(error, "there are %zu counts for %zu keys; give one for each key",
                          message->n_counts, message->n_keys);
    void *memory = qd_alloc(arena, message->n_keys * QD_MAX_BYTES_OF_A_BIN);
    if (!memory)
        return qd_no_room(arena, error);
    return qd_summary_set_bins(summary, (const uint32_t *)message->keys, message->counts, message->n_keys,
                               memory, error);
}

static qd_code read_unchecked(const Quantd__V1__TensorSummary *message, qd_arena *arena, qd_summary *summary,
                              qd_error *error) {
    if (message->count > 0 && !(message->has_min_case && message->has_max_case))
        return qd_invalid(error, "count is %" PRId64 ", so it needs both min and max", message->count);
    const uint32_t unknown_bits = message->count > message->zeros ? ALL_LOW_BITS : 0;
    *summary =
        (qd_summary){.count = message->count,
                     .nonfinite = message->nonfinite,
                     .ignored = message->ignored,
                     .zeros = message->zeros,
                     .min = message->has_min_case ? plain(message->min) : 0,
                     .max = message->has_max_case ? plain(message->max) : 0,
                     .low_bits = message->has_low_bits_case ? (uint32_t)message->low_bits : unknown_bits,
                     .bins = message->bins.data,
                     .bins_size = message->bins.len};
    if (message->n_keys || message->n_counts)
        QD_TRY(read_keys(message, arena, summary, error));
    if (message->channels)
        QD_TRY_IN(read_channels(message->channels, arena, &summary->channels, error), error, "channels");
    return QD_OK;
}

qd_code qd_summary_read(const Quantd__V1__TensorSummary *message, qd_arena *arena, qd_summary *summary,
                        qd_error *error) {
    QD_TRY(read_unchecked(message, arena, summary, error));
    return qd_summary_check(summary, error);
}

void qd_summary_outline(const qd_summary *summary, Quantd__V1__TensorSummary *message) {
    message->count = summary->count;
    message->nonfinite = summary->nonfinite;
    message->ignored = summary->ignored;
    message->zeros = summary->zeros;
    if (summary->count == 0)
        return;
    message->has_min_case = QUANTD__V1__TENSOR_SUMMARY__HAS_MIN_MIN;
    message->has_max_case = QUANTD__V1__TENSOR_SUMMARY__HAS_MAX_MAX;
    message->min = summary->min;
    message->max = summary->max;
}

static Quantd__V1__Channels channels_message(const qd_channels *channels) {
    Quantd__V1__Channels message = QUANTD__V1__CHANNELS__INIT;
    if (channels->axis >= 0)
        message.has_axis_case = QUANTD__V1__CHANNELS__HAS_AXIS_AXIS;
    if (channels->axis_from_end < 0)
        message.has_axis_from_end_case = QUANTD__V1__CHANNELS__HAS_AXIS_FROM_END_AXIS_FROM_END;
    message.axis = channels->axis;
    message.axis_from_end = channels->axis_from_end;
    message.n_min = message.n_max = (size_t)channels->count;
    message.min = channels->min;
    message.max = channels->max;
    return message;
}

qd_code qd_summary_encode(const qd_summary *summary, qd_arena *arena, qd_bytes *bytes, qd_error *error) {
    Quantd__V1__TensorSummary message = QUANTD__V1__TENSOR_SUMMARY__INIT;
    Quantd__V1__Channels channels = channels_message(&summary->channels);
    qd_summary_outline(summary, &message);
    message.has_low_bits_case = QUANTD__V1__TENSOR_SUMMARY__HAS_LOW_BITS_LOW_BITS;
    message.low_bits = (int32_t)summary->low_bits;
    message.bins = (ProtobufCBinaryData){summary->bins_size, (uint8_t *)summary->bins};
    message.channels = summary->channels.are_kept ? &channels : nullptr;
    uint8_t *packed = qd_alloc(arena, protobuf_c_message_get_packed_size(&message.base));
    if (!packed)
        return qd_no_room(arena, error);
    *bytes = (qd_bytes){packed, protobuf_c_message_pack(&message.base, packed)};
    return QD_OK;
}

qd_code qd_summary_decode_own(qd_bytes bytes, qd_arena *arena, qd_summary *summary, qd_error *error) {
    ProtobufCMessage *message;
    QD_TRY(qd_binary_read(&quantd__v1__tensor_summary__descriptor, bytes.data, bytes.size, arena, &message,
                          error));
    return read_unchecked((const Quantd__V1__TensorSummary *)message, arena, summary, error);
}

qd_code qd_summary_decode(qd_bytes bytes, qd_arena *arena, qd_summary *summary, qd_error *error) {
    qd_code code = qd_summary_decode_own(bytes, arena, summary, error);
    if (code == QD_OK)
        code = qd_summary_check(summary, error);
    if (code != QD_INVALID_ARGUMENT)
        return code;
    qd_error_prefix(error, "its stored summary is damaged");
    return error->code = QD_INTERNAL;
}

qd_code qd_summaries_add(const qd_summary *first, const qd_summary *second, qd_arena *arena, qd_summary *sum,
                         qd_error *error) {
    void *memory = qd_alloc(arena, qd_summary_merge_bytes(first, second));
    return memory ? qd_summary_merge(first, second, memory, sum, error) : qd_no_room(arena, error);
}
