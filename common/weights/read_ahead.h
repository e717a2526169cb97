/* Reads a checkpoint's mapped files ahead of the loader, on threads of its own, and lets go of what the loader is done
 * with. Planning a model lists the ranges in the order that loading it will need them. */
#ifndef TS_COMMON_WEIGHTS_READ_AHEAD_H
#define TS_COMMON_WEIGHTS_READ_AHEAD_H

#include "kernels/base/status.h"

#include <stddef.h>

typedef struct ts_read_ahead ts_read_ahead;

/* Told, on the loading thread, after each piece of the weights. The last call has done == total. */
typedef void ts_progress_handler(void *context, size_t done, size_t total);

/* `on_progress` may be NULL. Destroy the reading before closing the checkpoints that it reads. */
ts_status ts_read_ahead_create(ts_progress_handler *on_progress, void *context, ts_read_ahead **out);
void ts_read_ahead_destroy(ts_read_ahead *reading); /* NULL is allowed */

/* The bytes of weights that the plan listed. */
size_t ts_read_ahead_total_bytes(const ts_read_ahead *reading);

/* For the loader. A range is `span` bytes of a mapped file, of which the model keeps `bytes`. */
ts_status ts_read_ahead_list(ts_read_ahead *reading, const void *start, size_t span, size_t bytes);
void ts_read_ahead_start(ts_read_ahead *reading);
void ts_read_ahead_advance(ts_read_ahead *reading); /* the next range has been loaded */

#endif
