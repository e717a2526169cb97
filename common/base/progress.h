/* The progress of loading or downloading, in the log: a bar that is redrawn in place on a terminal, and elsewhere a
 * line every few seconds. A load that is over within half a second shows nothing. For one thread at a time. */
#ifndef TS_COMMON_BASE_PROGRESS_H
#define TS_COMMON_BASE_PROGRESS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct ts_progress {
    double start_time, next_time; /* by ts_clock_seconds */
    bool on_terminal, is_download;
} ts_progress;

/* Starts the clock. There is nothing to free. */
ts_progress ts_progress_start(void);
ts_progress ts_progress_start_download(void); /* the same, shown in megabytes */

/* Takes a ts_progress and bytes, so it is a ts_progress_handler. The bar goes away once done == total. */
void ts_progress_update(void *progress, size_t done, size_t total);

#endif
