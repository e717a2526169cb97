/* Lines on standard error, each led by the program's name. Prompts and generated text never go here. */
#ifndef TS_COMMON_BASE_LOG_H
#define TS_COMMON_BASE_LOG_H

#include <stdbool.h>

/* Call once, before any thread starts. `program` must outlive the logging. `quiet` drops all but errors. */
void ts_log_setup(const char *program, bool quiet);

void ts_log_info(const char *format, ...) __attribute__((format(printf, 1, 2)));
void ts_log_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For a terminal: a line that stays only until the next one of any kind, or until ts_log_erase. */
void ts_log_passing(const char *format, ...) __attribute__((format(printf, 1, 2)));
void ts_log_erase(void);

#endif
