/* Makes the table KERNELS from the primitives of the file that includes this one. */
#pragma once

#include "kernels/body/apply.h"
#include "kernels/body/blocks.h"
#include "kernels/body/columns.h"
#include "kernels/body/convert.h"
#include "kernels/body/count.h"
#include "kernels/body/doubles.h"
#include "kernels/body/gather.h"
#include "kernels/body/reach.h"
#include "kernels/body/search.h"
#include "kernels/body/solve_usual.h"

const qd_kernels KERNELS = {
    .name = NAME,
    .f32 = {sizeof(float),
            {quantize, dequantize, fake_quantize},
            measure,
            raise_reach,
            {read_scales, read_zero_points},
            gather,
            read_rows,
            transpose,
            judge},
    .f64 = {sizeof(double),
            {quantize_doubles, dequantize_doubles, fake_quantize_doubles},
            measure_doubles,
            raise_reach_doubles,
            {read_doubles, read_doubles},
            gather_doubles,
            read_rows_doubles,
            transpose_doubles,
            judge_doubles},
    .read_doubles = read_doubles,
    .write_doubles = write_doubles,
    .read_integers = read_integers,
    .find_outside = find_outside,
    .solve = solve,
    .solve_usual = solve_usual,
    .quantize_blocks = quantize_blocks,
    .propose = propose,
    .try_all = try_all,
    .keep_best = keep_best,
    .fence = fence,
    .counting = {sort_values, add_slots, raise_channels},
};
