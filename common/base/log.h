/* Lines on standard error, each led by the program's name, or each a JSON object. Prompts and generated text never go
 * here. */
#ifndef TS_COMMON_BASE_LOG_H
#define TS_COMMON_BASE_LOG_H

#include <stdbool.h>
#include <stddef.h>

/* A thread that has called this keeps its `program`, and the others take the latest. That must outlive the logging.
 * `quiet` drops all but errors. */
void ts_log_setup(const char *program, bool quiet);
void ts_log_use_json(bool json);

void ts_log_info(const char *format, ...) __attribute__((format(printf, 1, 2)));
void ts_log_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For a terminal: a line that stays only until the next one of any kind, or until ts_log_erase. */
void ts_log_passing(const char *format, ...) __attribute__((format(printf, 1, 2)));
void ts_log_erase(void);

/* A field is its text, or its number if the text is NULL. One with an empty text is left out. */
typedef struct ts_log_field {
    const char *name, *text;
    double number;
} ts_log_field;

/* A line of named fields, for events that clients cause. It never waits: while the log's reader is behind, such lines
 * are dropped, and the next one that is written says how many. */
void ts_log_event(const char *event, const ts_log_field *fields, size_t count);

/* The same for events that anyone can cause at any rate. Beyond 50 of them in a second, they are dropped too. */
void ts_log_frequent_event(const char *event, const ts_log_field *fields, size_t count);

/* A frequent event, for a call that is turned away before it becomes a request. `api` is "grpc" or a path, and `status`
 * a word or a number. `id` may be empty, and so must `cause` be if it could quote the request. */
void ts_log_refusal(const char *api, const char *id, const char *status, const char *cause);

#endif
