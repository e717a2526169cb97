#include "common/base/buffer.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    SMALLEST_CAPACITY = 64
};

ts_status ts_buffer_reserve(ts_buffer *buffer, size_t extra_bytes) {
    if (buffer->data != NULL && extra_bytes <= buffer->capacity - buffer->bytes) {
        return TS_OK;
    }
    size_t capacity = 2 * buffer->bytes + extra_bytes + SMALLEST_CAPACITY;
    void *data = extra_bytes < SIZE_MAX / 4 ? realloc(buffer->data, capacity) : NULL;
    if (data == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for %zu more bytes", extra_bytes);
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return TS_OK;
}

ts_status ts_buffer_append(ts_buffer *buffer, const void *data, size_t bytes) {
    TS_TRY(ts_buffer_reserve(buffer, bytes));
    if (bytes > 0) {
        memcpy((char *)buffer->data + buffer->bytes, data, bytes);
        buffer->bytes += bytes;
    }
    return TS_OK;
}

void ts_buffer_drop_front(ts_buffer *buffer, size_t bytes) {
    if (bytes > 0) {
        buffer->bytes -= bytes;
        memmove(buffer->data, (char *)buffer->data + bytes, buffer->bytes);
    }
}

void ts_buffer_free(ts_buffer *buffer) {
    free(buffer->data);
    *buffer = (ts_buffer){0};
}
