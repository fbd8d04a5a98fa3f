/* Copying blocks out of a slab into QD_COLUMNS columns, whatever the layout. A batch is up to that many
 * consecutive blocks with a column each, or else one long block dealt out over all the columns. Which of the
 * two, and where an element lands in its column, depend on the layout alone. */
#pragma once

#include "quant/slab.h"

constexpr int QD_CHUNK_BYTES = 32 * 1024;

typedef struct {
    const qd_slab *slab;
    const qd_precision *precision;
    bool is_dealt;
    int64_t block;      /* elements in a full one */
    int64_t rows;       /* in a batch */
    int64_t chunk_rows; /* that are read at once */
} qd_blocks;

typedef struct {
    alignas(64) char columns[QD_CHUNK_BYTES + QD_MAX_LANES * sizeof(float)];
    alignas(64) char scratch[QD_CHUNK_BYTES + sizeof(double) * QD_COLUMNS * QD_MAX_LANES + 64];
    int64_t rows; /* a multiple of QD_ROW_GROUP */
} qd_chunk;

qd_blocks qd_blocks_of(const qd_slab *slab);

/* How many blocks the batch that starts at `first_scale` can take. */
int qd_blocks_batch(const qd_blocks *blocks, int64_t first_scale, int64_t end_scale);

/* Reads a batch's rows from `first_row` on. NaNs, and the places past a block's end, become 0. Columns with
 * no block hold any values. The chunk's scratch is free afterwards. */
void qd_blocks_read(const qd_blocks *blocks, int64_t first_scale, int count, int64_t first_row,
                    qd_chunk *chunk);
