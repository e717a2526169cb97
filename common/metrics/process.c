#include "common/metrics/process.h"

#include "common/metrics/metrics.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static ts_metric *resident_bytes, *cpu_seconds;

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void ts_process_metrics_declare(void) {
    if (resident_bytes != NULL) {
        return;
    }
    resident_bytes = ts_gauge("process_resident_memory_bytes", NULL, "Host memory that the process has resident.");
    cpu_seconds = ts_counter("process_cpu_seconds_total", NULL, "Processor time that the process has used.");
    ts_metric_set(ts_gauge("process_start_time_seconds", NULL, "When the process started, in Unix time."),
                  seconds_on(CLOCK_REALTIME));
}

void ts_process_metrics_update(void) {
    ts_metric_set(cpu_seconds, seconds_on(CLOCK_PROCESS_CPUTIME_ID));
    FILE *pages = fopen("/proc/self/statm", "re");
    if (pages == NULL) {
        return;
    }
    char line[256]; /* pages mapped, pages resident, and more */
    if (fgets(line, sizeof line, pages) != NULL) {
        char *rest;
        strtod(line, &rest);
        ts_metric_set(resident_bytes, strtod(rest, NULL) * (double)sysconf(_SC_PAGESIZE));
    }
    fclose(pages);
}
