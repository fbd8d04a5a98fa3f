/* Laying a summary out, so that the values past any point are known at once. */
#include "quant/solve.h"

size_t qd_distribution_bytes(const qd_summary *summary) {
    const size_t bins = QD_MIN(summary->bins_size / 2, (size_t)2 * QD_MAX_BINS_OF_A_SIDE);
    return sizeof(qd_distribution) + (bins + 2) * sizeof(qd_bin);
}

/* `nearest` is the least magnitude, where that is known. */
static qd_bin bin_at(const qd_side *side, const qd_bin_reader *reader, uint32_t low_bits, float nearest) {
    const uint32_t first = reader->key % QD_KEY_SIGN << QD_KEY_SHIFT;
    const uint32_t width = qd_key_is_fine(reader->key, side->fine_floor) ? 0xfff : 0xffff;
    return (qd_bin){QD_MAX(qd_bits_float(first), nearest),
                    QD_MIN(qd_bits_float(first | (low_bits & width)), side->reach),
                    {.count = (double)reader->count}};
}

static void add_up(qd_side *side) {
    qd_moments onward = {};
    side->bins[side->count] = (qd_bin){INFINITY, INFINITY, onward};
    for (int index = side->count; index-- > 0;) {
        qd_bin *bin = &side->bins[index];
        const double count = bin->onward.count, low = bin->low, high = bin->high;
        onward.count += count;
        onward.sum += count * (low + high) / 2;
        onward.squares += count * (low * low + low * high + high * high) * (1.0 / 3);
        bin->onward = onward;
    }
}

static void index_bins(qd_side *side) {
    uint32_t position = 0;
    for (int index = 0; index < side->count; index++)
        for (const uint32_t last = qd_position_of(side, side->bins[index].low); position <= last; position++)
            side->first_bin[position] = (uint16_t)index;
}

qd_distribution *qd_distribution_init(void *memory, const qd_summary *summary) {
    qd_distribution *distribution = memory;
    distribution->summary = summary;
    qd_bin *bins = distribution->bins;
    qd_bin_reader reader = qd_bins_of(summary);
    qd_next_bin(&reader);
    for (uint32_t which = QD_ABOVE; which <= QD_BELOW; which++) {
        qd_side *side = &distribution->sides[which];
        const float farthest = which == QD_ABOVE ? summary->max : -summary->min,
                    nearest = which == QD_ABOVE ? summary->min : -summary->max;
        side->bins = bins;
        side->reach = farthest > 0 ? farthest : 0;
        side->fine_floor = qd_fine_floor(summary->min, summary->max);
        for (; reader.key / QD_KEY_SIGN == which; qd_next_bin(&reader))
            *bins++ = bin_at(side, &reader, summary->low_bits, nearest > 0 ? nearest : 0);
        side->count = (int)(bins++ - side->bins);
        add_up(side);
        index_bins(side);
    }
    return distribution;
}

double qd_distribution_above(const qd_distribution *distribution, float value) {
    if (value >= 0)
        return qd_tail(&distribution->sides[QD_ABOVE], fabsf(value)).count;
    return (double)distribution->summary->count -
           qd_tail(&distribution->sides[QD_BELOW], nextafterf(-value, 0)).count;
}
