/* A growable byte buffer, whose capacity doubles. A zeroed buffer is empty and ready. */
#ifndef TS_COMMON_BASE_BUFFER_H
#define TS_COMMON_BASE_BUFFER_H

#include "kernels/base/status.h"

#include <stddef.h>

typedef struct ts_buffer {
    void *data; /* from malloc, so aligned for any type; moves when the buffer grows */
    size_t bytes;
    size_t capacity;
} ts_buffer;

/* Both fail with TS_EXHAUSTED, and then leave the buffer as it was. After either succeeds, `data` is not NULL. */
ts_status ts_buffer_reserve(ts_buffer *buffer, size_t extra_bytes);
ts_status ts_buffer_append(ts_buffer *buffer, const void *data, size_t bytes);

void ts_buffer_drop_front(ts_buffer *buffer, size_t bytes); /* at most as many as it holds */

void ts_buffer_free(ts_buffer *buffer); /* leaves it empty */

#endif
