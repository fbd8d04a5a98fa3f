/* Exact conversions between numbers and decimal text, several times as fast as strtod and printf. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Each reads a number in JSON's grammar from the start of [text, end) and gives where it stops, or null. */
const char *qd_double_read(const char *text, const char *end, double *value);   /* overflow is an infinity */
const char *qd_integer_read(const char *text, const char *end, int64_t *value); /* also 1.0 and 1e3 */

constexpr int QD_NUMBER_ROOM = 48; /* what the writers may touch; they add no NUL */

/* Each gives the end of what it wrote. Reals must be finite. They get the fewest digits that read back as
 * the same value, and always a point or an exponent. */
char *qd_integer_write(char *text, int64_t value);
char *qd_double_write(char *text, double value);
char *qd_float_write(char *text, float value);
