#include "common/base/progress.h"

#include "common/base/log.h"
#include "kernels/base/clock.h"

#include <stdio.h>
#include <unistd.h>

static const double SILENT_SECONDS = 0.5;
static const double REDRAW_SECONDS = 0.1;
static const double LINE_SECONDS = 5;
static const char FULL_BAR[] = "################"; /* short, so that the line fits in 80 columns */

ts_progress ts_progress_start(void) {
    double now = ts_clock_seconds();
    return (ts_progress){.start_time = now, .next_time = now + SILENT_SECONDS, .on_terminal = isatty(STDERR_FILENO)};
}

ts_progress ts_progress_start_download(void) {
    ts_progress progress = ts_progress_start();
    progress.is_download = true;
    return progress;
}

void ts_progress_update(void *progress, size_t done, size_t total) {
    ts_progress *self = progress;
    if (done >= total) {
        ts_log_erase();
        return;
    }
    double now = ts_clock_seconds();
    if (now < self->next_time) {
        return;
    }
    self->next_time = now + (self->on_terminal ? REDRAW_SECONDS : LINE_SECONDS);
    char figures[96];
    double rate = (double)done / (now - self->start_time);
    if (self->is_download) {
        snprintf(figures, sizeof figures, "%zu of %zu MB, %.1f MB/s", done / 1000000, total / 1000000, rate / 1e6);
    } else {
        snprintf(figures, sizeof figures, "%.1f of %.1f GB, %.2f GB/s", (double)done / 1e9, (double)total / 1e9,
                 rate / 1e9);
    }
    const char *activity = self->is_download ? "fetching" : "loading";
    if (self->on_terminal) {
        int width = (int)sizeof FULL_BAR - 1;
        ts_log_passing("%s [%-*.*s] %s", activity, width, (int)(done * (size_t)width / total), FULL_BAR, figures);
    } else {
        ts_log_info("%s: %s", activity, figures);
    }
}
