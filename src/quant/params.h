/* The checks that parameters, schemes and plans share. */
#pragma once

#include <quantd/params.h>

/* Refuses a storage type that none of the qd_storage functions would have made. */
qd_code qd_storage_check(const qd_storage *storage, qd_error *error);

/* Accepts a real dtype, or none. */
qd_code qd_real_check(qd_dtype dtype, const char *field, qd_error *error);
qd_code qd_block_shape_check(const qd_shape *block_shape, qd_error *error);

/* Makes an axis of `shape` non-negative. */
qd_code qd_axis_fit(int *axis, const qd_shape *shape, qd_error *error);

/* Counts the blocks along each axis of `shape`. */
qd_code qd_blocks_fit(const qd_shape *block_shape, const qd_shape *shape, qd_shape *scale_shape,
                      qd_error *error);
