/* The process's metrics, in Prometheus's model. One thread declares and updates them, and any thread may render them.
 */
#ifndef TS_COMMON_METRICS_METRICS_H
#define TS_COMMON_METRICS_METRICS_H

#include "common/base/buffer.h"

#include <stdbool.h>

/* One series. It lives as long as the process. Updating NULL, which declaring gives if memory runs out, does nothing.
 */
typedef struct ts_metric ts_metric;

/* `name` and `help` are borrowed for good. `labels` is copied, and is NULL or such as `reason="stop"`. The series of
 * one name differ in their labels. */
ts_metric *ts_counter(const char *name, const char *labels, const char *help);
ts_metric *ts_gauge(const char *name, const char *labels, const char *help);

/* Its buckets end at 1, 2 and 5 times the powers of ten from `lowest` to `highest`, which are such powers. */
ts_metric *ts_histogram(const char *name, double lowest, double highest, const char *help);

void ts_metric_add(ts_metric *counter, double amount);
void ts_metric_set(ts_metric *gauge, double value);
void ts_metric_observe(ts_metric *histogram, double value, int times);

/* Appends one service's in the text exposition format: those that a guest's thread (lifetime.h) declared, or the
 * others. Both have the process's own. */
ts_status ts_metrics_render(bool of_guest, ts_buffer *out);

#endif
