/* Adding two summaries. Each step is a sum, a minimum, a maximum or an OR, so no order can matter. */
#include "quant/summary_bins.h"

#include <inttypes.h>
#include <stdio.h>

size_t qd_summary_merge_bytes(const qd_summary *first, const qd_summary *second) {
    /* Gaps only shrink, but for the one after each run of fine keys that has become a coarse one. That can
     * gain a byte, which is no more than half a bin's. */
    return 2 * (size_t)first->channels.count * sizeof(float) + (first->bins_size + second->bins_size) * 3 / 2;
}

static qd_label channels_text(const qd_channels *channels) {
    qd_label label = {"no axis"};
    if (channels->are_kept)
        snprintf(label.text, sizeof label.text, "%" PRId64 " channels along axis %d", channels->count,
                 qd_known_axis(channels));
    return label;
}

static qd_code merge_channels(const qd_channels *first, const qd_channels *second, float *memory,
                              qd_channels *sum, qd_error *error) {
    if (!first->are_kept && !second->are_kept)
        return QD_OK;
    *sum = (qd_channels){
        .are_kept = true,
        .axis = first->axis == second->axis ? first->axis : -1,
        .axis_from_end = first->axis_from_end == second->axis_from_end ? first->axis_from_end : 0,
        .count = first->count,
        .min = memory,
        .max = memory + first->count,
    };
    if (first->are_kept != second->are_kept || first->count != second->count ||
        (sum->axis < 0 && sum->axis_from_end == 0))
        return qd_fail(error, QD_FAILED_PRECONDITION,
                       "it has %s, but was observed with %s before; the channels must stay the same",
                       channels_text(second).text, channels_text(first).text);
    for (int64_t channel = 0; channel < sum->count; channel++) {
        sum->min[channel] = QD_MIN(first->min[channel], second->min[channel]);
        sum->max[channel] = QD_MAX(first->max[channel], second->max[channel]);
    }
    return QD_OK;
}

/* Takes the counts of the reader's next bins, as long as they fall in the bin `key`. */
static int64_t take(qd_bin_reader *bin, uint32_t key, uint32_t fine_floor) {
    int64_t count = 0;
    for (; qd_key_on_grid(bin->key, fine_floor) == key; qd_next_bin(bin))
        count += bin->count;
    return count;
}

static size_t merge_bins(qd_bin_reader first, qd_bin_reader second, uint32_t fine_floor, uint8_t *bins) {
    qd_bin_writer writer = {.at = bins};
    qd_next_bin(&first);
    qd_next_bin(&second);
    while (first.key < QD_KEYS || second.key < QD_KEYS) {
        const uint32_t key = qd_key_on_grid(QD_MIN(first.key, second.key), fine_floor);
        qd_write_bin(&writer, key, take(&first, key, fine_floor) + take(&second, key, fine_floor));
    }
    return (size_t)(writer.at - bins);
}

qd_code qd_summary_merge(const qd_summary *first, const qd_summary *second, void *memory, qd_summary *sum,
                         qd_error *error) {
    const qd_summary *one = first->count ? first : second, *other = second->count ? second : first;
    qd_summary merged = {.count = first->count + second->count,
                         .nonfinite = first->nonfinite + second->nonfinite,
                         .ignored = first->ignored + second->ignored,
                         .zeros = first->zeros + second->zeros,
                         .min = QD_MIN(one->min, other->min),
                         .max = QD_MAX(one->max, other->max),
                         .low_bits = first->low_bits | second->low_bits};
    if (merged.count > QD_MAX_OBSERVED || merged.nonfinite > QD_MAX_OBSERVED ||
        merged.ignored > QD_MAX_OBSERVED)
        return qd_fail(error, QD_FAILED_PRECONDITION, "a count would pass 2^53, which is the most");
    QD_TRY(merge_channels(&first->channels, &second->channels, memory, &merged.channels, error));
    uint8_t *bins = (uint8_t *)memory + 2 * (size_t)merged.channels.count * sizeof(float);
    merged.bins = bins;
    merged.bins_size =
        merge_bins(qd_bins_of(first), qd_bins_of(second), qd_fine_floor(merged.min, merged.max), bins);
    *sum = merged;
    return QD_OK;
}
