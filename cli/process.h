/* The signals, standard streams and exit code of the treespec process. */
#ifndef TS_CLI_PROCESS_H
#define TS_CLI_PROCESS_H

#include "common/base/buffer.h"

#include <signal.h>

/* The signal that asked this process to stop, or 0. A reader that closes standard output counts as SIGPIPE. */
extern volatile sig_atomic_t ts_process_signal;

/* From now on SIGINT, SIGTERM and SIGHUP only set ts_process_signal, so that the services can be stopped in order. */
void ts_process_catch_signals(void);

/* Ends the process by ts_process_signal, if that is set, so that a shell sees why it ended. */
void ts_process_obey_signal(void);

/* Appends all of a file or a pipe, or of standard input if the path is "-". */
ts_status ts_process_read(const char *path, ts_buffer *out);

/* The same into an empty buffer, with a named file cleaned by ts_saved_text_clean. Standard input stays as it is. */
ts_status ts_process_read_text(const char *path, ts_buffer *out);

/* Writes to standard output at once. Fails with TS_CANCELLED after a signal. */
ts_status ts_process_write(const char *text, size_t bytes);

/* Logs a failure and gives the exit code. Stopping for a signal is no failure. An empty message is not logged: it means
 * that a service has already said what went wrong. */
int ts_process_exit_code(ts_status status);

/* Logs the latest error as a fault of the command line, and gives the exit code for that. */
int ts_process_usage_error(void);

/* For a failure to resolve the models. A wrong name is a fault of the command line, and a failed download is not. */
int ts_process_model_error(ts_status status);

#endif
