#include "formats/reorder.h"

#include "base/fail.h"

#include <string.h>

/* With `width` a constant, the compiler turns each element's memcpy into one move. */
#define BY_WIDTH(function, width, ...) \
    do {                               \
        if ((width) == 1)              \
            function(1, __VA_ARGS__);  \
        else if ((width) == 2)         \
            function(2, __VA_ARGS__);  \
        else if ((width) == 4)         \
            function(4, __VA_ARGS__);  \
        else                           \
            function(8, __VA_ARGS__);  \
    } while (0)

[[gnu::always_inline]] static inline void swap(size_t width, char *bytes, size_t count) {
    for (size_t index = 0; index < count; index++, bytes += width) {
        uint64_t element = 0;
        memcpy(&element, bytes, width);
        element = __builtin_bswap64(element) >> (64 - 8 * width);
        memcpy(bytes, &element, width);
    }
}

void qd_swap_bytes(void *elements, size_t width, size_t count) {
    BY_WIDTH(swap, width, elements, count);
}

typedef struct {
    size_t rows, columns;         /* along the first axis and the last */
    size_t in_stride, out_stride; /* between the input's columns and the output's rows, in elements */
} plane;

/* Goes through a small tile, since strides that are powers of two would otherwise fight over cache sets. */
[[gnu::always_inline]] static inline void transpose(size_t width, const char *input, char *output,
                                                    plane size) {
    constexpr int SIDE = 64;
    char tile[SIDE * SIDE * 8];
    for (size_t top = 0; top < size.rows; top += SIDE)
        for (size_t left = 0; left < size.columns; left += SIDE) {
            const size_t rows = QD_MIN(SIDE, size.rows - top), columns = QD_MIN(SIDE, size.columns - left);
            for (size_t column = 0; column < columns; column++)
                memcpy(tile + column * SIDE * width, input + ((left + column) * size.in_stride + top) * width,
                       rows * width);
            for (size_t row = 0; row < rows; row++)
                for (size_t column = 0; column < columns; column++)
                    memcpy(output + ((top + row) * size.out_stride + left + column) * width,
                           tile + (column * SIDE + row) * width, width);
        }
}

void qd_to_row_major(const void *input, void *output, size_t width, const qd_shape *shape) {
    const size_t count = (size_t)qd_shape_count(shape);
    if (count == 0)
        return;
    const int last = shape->rank - 1;
    const size_t rows = (size_t)shape->dims[0], columns = (size_t)shape->dims[last];
    const plane size = {rows, columns, count / columns, count / rows};
    /* One plane for each index of the axes between, which the input counts in the opposite order. */
    for (size_t between = 0; between < count / rows / columns; between++) {
        size_t reversed = 0, rest = between;
        for (int axis = last - 1; axis > 0; axis--) {
            reversed = reversed * (size_t)shape->dims[axis] + rest % (size_t)shape->dims[axis];
            rest /= (size_t)shape->dims[axis];
        }
        BY_WIDTH(transpose, width, (const char *)input + reversed * rows * width,
                 (char *)output + between * columns * width, size);
    }
}
