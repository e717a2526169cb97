/* Reads a checkpoint's mapped files ahead of the loader, on threads of its own, and lets go of what the loader is done
 * with. Planning a model lists the ranges in the order that loading it will need them. */
#ifndef TS_COMMON_MODEL_READING_H
#define TS_COMMON_MODEL_READING_H

#include "kernels/base/status.h"

#include <stddef.h>

typedef struct ts_reading ts_reading;

/* Told, on the loading thread, after each piece of the weights. The last call has done == total. */
typedef void ts_progress_handler(void *context, size_t done, size_t total);

/* `on_progress` may be NULL. Destroy the reading before closing the checkpoints that it reads. */
ts_status ts_reading_create(ts_progress_handler *on_progress, void *context, ts_reading **out);
void ts_reading_destroy(ts_reading *reading); /* NULL is allowed */

/* The bytes of weights that the plan listed. */
size_t ts_reading_total_bytes(const ts_reading *reading);

/* For the loader. A range is `span` bytes of a mapped file, of which the model keeps `bytes`. */
ts_status ts_reading_list(ts_reading *reading, const void *start, size_t span, size_t bytes);
void ts_reading_start(ts_reading *reading);
void ts_reading_advance(ts_reading *reading); /* the next range has been loaded */

#endif
