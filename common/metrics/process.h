/* The metrics of the process itself, under the names that Prometheus's own clients use. */
#ifndef TS_COMMON_METRICS_PROCESS_H
#define TS_COMMON_METRICS_PROCESS_H

/* Call as the process starts, on its main thread. A second call does nothing. */
void ts_process_metrics_declare(void);

/* Reads their present values. For any thread that renders. */
void ts_process_metrics_update(void);

#endif
