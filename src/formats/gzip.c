#include "formats/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

constexpr int GZIP_WINDOW = 16 + MAX_WBITS;
constexpr int STEP = 16 * 1024;

static void *allocate(void *arena, unsigned count, unsigned size) {
    return qd_alloc(arena, (size_t)count * size);
}

static void leave_to_arena(void *, void *) {
}

qd_code qd_gunzip(const void *bytes, size_t size, size_t limit, qd_buffer *output, qd_error *error) {
    z_stream stream = {.next_in = bytes,
                       .avail_in = (unsigned)size,
                       .zalloc = allocate,
                       .zfree = leave_to_arena,
                       .opaque = output->arena};
    int status = inflateInit2(&stream, GZIP_WINDOW);
    while (status == Z_OK) {
        stream.next_out = (Bytef *)qd_buffer_room(output, STEP);
        if (!stream.next_out)
            return qd_no_room(output->arena, error);
        const size_t room = QD_MIN(output->capacity - 1, limit + 1) - output->size;
        stream.avail_out = (unsigned)room;
        status = inflate(&stream, Z_NO_FLUSH);
        output->size += room - stream.avail_out;
        if (output->size > limit)
            return qd_fail(error, QD_TOO_LARGE, "the body inflates to more than the limit of %zu bytes",
                           limit);
        if (status == Z_STREAM_END && stream.avail_in)
            status = inflateReset(&stream); /* gzip allows several members in a row */
    }
    if (status == Z_MEM_ERROR)
        return qd_no_room(output->arena, error);
    if (status != Z_STREAM_END)
        return qd_invalid(error, "the body is not valid gzip: %s",
                          stream.msg ? stream.msg : "it is cut short");
    return QD_OK;
}
