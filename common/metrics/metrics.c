#include "common/metrics/metrics.h"

#include "common/base/affixes.h"
#include "common/base/lifetime.h"

#include <math.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_BUCKETS = 40,
    MAX_LINE_BYTES = 512,
};

struct ts_metric {
    ts_metric *next;
    const char *name, *help, *type;
    bool is_guests;
    _Atomic double value; /* of a histogram: the sum */
    int bucket_count;     /* 0 unless it is a histogram; the last has no bound */
    double bounds[MAX_BUCKETS];
    atomic_ullong counts[MAX_BUCKETS];
    char labels[];
};

/* The series of one name lie together, as the format requires. The lock guards the list, not the values. */
static ts_metric *all_metrics;
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;

static ts_metric *allocate(const char *name, const char *labels, const char *help, const char *type) {
    size_t label_bytes = labels != NULL ? strlen(labels) + sizeof "{}" : 1;
    ts_metric *metric = calloc(1, sizeof *metric + label_bytes);
    if (metric != NULL) {
        metric->name = name;
        metric->help = help;
        metric->type = type;
        metric->is_guests = ts_lifetime_is_guest();
        if (labels != NULL) {
            snprintf(metric->labels, label_bytes, "{%s}", labels);
        }
    }
    return metric;
}

static ts_metric *enlist(ts_metric *metric) {
    if (metric == NULL) {
        return NULL;
    }
    pthread_mutex_lock(&list_lock);
    ts_metric **place = &all_metrics;
    while (*place != NULL && strcmp((*place)->name, metric->name) <= 0) {
        place = &(*place)->next;
    }
    metric->next = *place;
    *place = metric;
    pthread_mutex_unlock(&list_lock);
    return metric;
}

ts_metric *ts_counter(const char *name, const char *labels, const char *help) {
    return enlist(allocate(name, labels, help, "counter"));
}

ts_metric *ts_gauge(const char *name, const char *labels, const char *help) {
    return enlist(allocate(name, labels, help, "gauge"));
}

ts_metric *ts_histogram(const char *name, double lowest, double highest, const char *help) {
    static const double STEPS[] = {1, 2, 5};
    ts_metric *metric = allocate(name, NULL, help, "histogram");
    if (metric == NULL) {
        return NULL;
    }
    int bounded = (int)fmin(3 * round(log10(highest / lowest)) + 1, MAX_BUCKETS - 1);
    for (int i = 0; i < bounded; i++) {
        int decade = i / 3;
        metric->bounds[i] = lowest * pow(10, decade) * STEPS[i % 3];
    }
    metric->bounds[bounded] = INFINITY;
    metric->bucket_count = bounded + 1;
    return enlist(metric);
}

void ts_metric_set(ts_metric *gauge, double value) {
    if (gauge != NULL) {
        atomic_store_explicit(&gauge->value, value, memory_order_relaxed);
    }
}

void ts_metric_add(ts_metric *counter, double amount) {
    if (counter != NULL) {
        ts_metric_set(counter, counter->value + amount);
    }
}

void ts_metric_observe(ts_metric *histogram, double value, int times) {
    if (histogram == NULL) {
        return;
    }
    int bucket = 0;
    while (value > histogram->bounds[bucket]) {
        bucket++;
    }
    atomic_fetch_add_explicit(&histogram->counts[bucket], times, memory_order_relaxed);
    ts_metric_add(histogram, value * times);
}

__attribute__((format(printf, 2, 3))) static ts_status print(ts_buffer *out, const char *format, ...) {
    char line[MAX_LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    return ts_buffer_append(out, line, strlen(line));
}

static ts_status render_series(const ts_metric *metric, ts_buffer *out) {
    if (metric->bucket_count == 0) {
        return print(out, "%s%s %.15g\n", metric->name, metric->labels, metric->value);
    }
    unsigned long long count = 0;
    for (int i = 0; i < metric->bucket_count; i++) {
        count += metric->counts[i];
        TS_TRY(isinf(metric->bounds[i])
                   ? print(out, "%s_bucket{le=\"+Inf\"} %llu\n", metric->name, count)
                   : print(out, "%s_bucket{le=\"%g\"} %llu\n", metric->name, metric->bounds[i], count));
    }
    return print(out, "%s_sum %.15g\n%s_count %llu\n", metric->name, metric->value, metric->name, count);
}

static ts_status render_all(bool of_guest, ts_buffer *out) {
    const char *described = "";
    for (const ts_metric *metric = all_metrics; metric != NULL; metric = metric->next) {
        if (metric->is_guests != of_guest && !ts_starts_with(metric->name, "process_")) {
            continue;
        }
        if (strcmp(described, metric->name) != 0) {
            described = metric->name;
            TS_TRY(print(out, "# HELP %s %s\n# TYPE %s %s\n", described, metric->help, described, metric->type));
        }
        TS_TRY(render_series(metric, out));
    }
    return TS_OK;
}

ts_status ts_metrics_render(bool of_guest, ts_buffer *out) {
    pthread_mutex_lock(&list_lock);
    ts_status status = render_all(of_guest, out);
    pthread_mutex_unlock(&list_lock);
    return status;
}
