/* Whether a summary that was made elsewhere agrees with itself. */
#include "quant/summary_bins.h"

#include <inttypes.h>

static qd_code check_counter(const char *field, int64_t value, qd_error *error) {
    if (value < 0 || value > QD_MAX_OBSERVED)
        return qd_invalid(error, "%s is %" PRId64 "; it must be from 0 to 2^53", field, value);
    return QD_OK;
}

static qd_code check_range(const qd_summary *summary, qd_error *error) {
    if (!isfinite(summary->min) || !isfinite(summary->max) || summary->min > summary->max)
        return qd_invalid(error, "min is %.9g and max is %.9g; they must be finite and in order",
                          summary->min, summary->max);
    if (summary->count == 0 && (summary->min != 0 || summary->max != 0 || summary->low_bits))
        return qd_invalid(error, "count is 0, but there is a min, max or low_bits");
    const uint32_t needed = (qd_float_bits(summary->min) | qd_float_bits(summary->max)) & 0xffff;
    if (summary->low_bits > 0xffff || (needed & ~summary->low_bits))
        return qd_invalid(error,
                          "low_bits is %" PRId32
                          "; it must be at most 65535 and have the low bits of min and "
                          "max, which are %" PRIu32,
                          (int32_t)summary->low_bits, needed);
    return QD_OK;
}

/* Places order bins as their values are ordered, with the zeros at 0. */
static int32_t place_of_key(uint32_t key) {
    const int32_t place = (int32_t)(key % QD_KEY_SIGN) + 1;
    return key < QD_KEY_SIGN ? place : -place;
}

static int32_t place_of_value(float value, uint32_t fine_floor) {
    return value == 0 ? 0 : place_of_key(qd_key_on_grid(qd_float_bits(value) >> QD_KEY_SHIFT, fine_floor));
}

static qd_code read_bin(qd_bin_reader *bin, size_t index, uint32_t fine_floor, qd_error *error) {
    const int64_t gap = qd_read_leb128(bin);
    bin->count = qd_read_leb128(bin);
    if (gap < 0 || bin->count < 0)
        return qd_invalid(error, "it is not two whole LEB128 numbers of at most 8 bytes, without padding");
    if ((gap == 0 && index) || bin->key + gap >= QD_KEYS)
        return qd_invalid(error, "its key is %" PRId64 "; keys must rise, and stay below %d", bin->key + gap,
                          QD_KEYS);
    bin->key += (uint32_t)gap;
    if (qd_key_on_grid(bin->key, fine_floor) != bin->key)
        return qd_invalid(
            error, "its key is %" PRIu32 "; below the top four powers of two it must be a multiple of 16",
            bin->key);
    return bin->count ? QD_OK : qd_invalid(error, "its count is 0; leave it out");
}

static qd_code check_bins(const qd_summary *summary, qd_error *error) {
    const uint32_t fine_floor = qd_fine_floor(summary->min, summary->max);
    int64_t total = summary->zeros;
    int32_t least = total ? 0 : INT32_MAX, most = total ? 0 : INT32_MIN;
    qd_bin_reader bin = qd_bins_of(summary);
    for (size_t index = 0; bin.at != bin.end && total <= QD_MAX_OBSERVED; index++) {
        QD_TRY_IN(read_bin(&bin, index, fine_floor, error), error, "bin %zu", index);
        total += bin.count;
        least = QD_MIN(least, place_of_key(bin.key));
        most = QD_MAX(most, place_of_key(bin.key));
    }
    if (total != summary->count)
        return qd_invalid(error, "count is %" PRId64 ", but zeros and bins add up to %" PRId64,
                          summary->count, total);
    if (total && least != place_of_value(summary->min, fine_floor))
        return qd_invalid(error, "min is %.9g; it must lie in the lowest bin that has a count", summary->min);
    if (total && most != place_of_value(summary->max, fine_floor))
        return qd_invalid(error, "max is %.9g; it must lie in the highest bin that has a count",
                          summary->max);
    return QD_OK;
}

static qd_code check_axis(const qd_channels *channels, qd_error *error) {
    const int axis = channels->axis, from_end = channels->axis_from_end;
    if (axis < -1 || axis >= QD_MAX_RANK || from_end > 0 || from_end < -QD_MAX_RANK ||
        (axis < 0 && from_end == 0) || axis - from_end > QD_MAX_RANK)
        return qd_invalid(
            error, "axis is %d and axis_from_end is %d; they must name an axis of a tensor of rank 1 to %d",
            axis, from_end, QD_MAX_RANK);
    if (channels->count < 0 || channels->count > QD_MAX_CHANNELS)
        return qd_fail(error, QD_TOO_LARGE, "there are %" PRId64 " channels; the most is %d", channels->count,
                       QD_MAX_CHANNELS);
    return QD_OK;
}

static qd_code check_channels(const qd_summary *summary, qd_error *error) {
    const qd_channels *channels = &summary->channels;
    QD_TRY(check_axis(channels, error));
    float least = INFINITY, most = -INFINITY;
    for (int64_t index = 0; index < channels->count; index++) {
        const float min = channels->min[index], max = channels->max[index];
        if (!(min <= max) && !(min == INFINITY && max == -INFINITY))
            return qd_invalid(error,
                              "channel %" PRId64
                              " is from %.9g to %.9g; it must be in order, or from Infinity "
                              "to -Infinity if it has no value",
                              index, min, max);
        least = QD_MIN(least, min);
        most = QD_MAX(most, max);
    }
    if (summary->count ? least != summary->min || most != summary->max : least <= most)
        return qd_invalid(error, "the channels reach from %.9g to %.9g; that must be from min to max", least,
                          most);
    return QD_OK;
}

qd_code qd_summary_set_bins(qd_summary *summary, const uint32_t *keys, const int64_t *counts, size_t size,
                            void *memory, qd_error *error) {
    int64_t total = 0;
    for (size_t index = 0; index < size; index++) {
        if (keys[index] >= QD_KEYS || (index && keys[index] <= keys[index - 1]))
            return qd_invalid(error, "keys[%zu] is %" PRId32 "; keys must rise, from 0 to %d", index,
                              (int32_t)keys[index], QD_KEYS - 1);
        if (counts[index] < 0 || counts[index] > QD_MAX_OBSERVED - total)
            return qd_invalid(
                error, "counts[%zu] is %" PRId64 "; each must be 0 or more, and their sum at most 2^53",
                index, counts[index]);
        total += counts[index];
    }
    qd_bin_writer writer = {.at = memory};
    qd_write_keys(&writer, keys, counts, size, qd_fine_floor(summary->min, summary->max));
    summary->bins = memory;
    summary->bins_size = (size_t)(writer.at - summary->bins);
    return QD_OK;
}

qd_code qd_summary_check(const qd_summary *summary, qd_error *error) {
    QD_TRY(check_counter("count", summary->count, error));
    QD_TRY(check_counter("nonfinite", summary->nonfinite, error));
    QD_TRY(check_counter("ignored", summary->ignored, error));
    QD_TRY(check_counter("zeros", summary->zeros, error));
    QD_TRY(check_range(summary, error));
    QD_TRY(check_bins(summary, error));
    return summary->channels.are_kept ? check_channels(summary, error) : QD_OK;
}
