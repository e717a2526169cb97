#include "cli/process.h"

#include "common/base/log.h"
#include "common/base/options.h"
#include "common/formats/saved_text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

volatile sig_atomic_t ts_process_signal;

static void note_signal(int number) {
    ts_process_signal = number;
}

void ts_process_catch_signals(void) {
    /* Without SA_RESTART, so that a signal also ends a write to a reader that has stalled. */
    struct sigaction action = {.sa_handler = note_signal};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* nohup ignores SIGHUP, and means it. */
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN) {
        sigaction(SIGHUP, &action, NULL);
    }
    signal(SIGPIPE, SIG_IGN);
}

void ts_process_obey_signal(void) {
    if (ts_process_signal != 0) {
        signal(ts_process_signal, SIG_DFL);
        raise(ts_process_signal);
    }
}

static ts_status read_stream(FILE *stream, const char *name, ts_buffer *out) {
    char block[1 << 16];
    while (!feof(stream)) {
        size_t bytes = fread(block, 1, sizeof block, stream);
        if (ferror(stream)) {
            return TS_FAIL(TS_INVALID, "%s: %s", name, strerror(errno));
        }
        TS_TRY(ts_buffer_append(out, block, bytes));
    }
    return TS_OK;
}

ts_status ts_process_read(const char *path, ts_buffer *out) {
    if (strcmp(path, "-") == 0) {
        return read_stream(stdin, "standard input", out);
    }
    FILE *stream = fopen(path, "rb");
    if (stream == NULL) {
        return TS_FAIL(TS_NOT_FOUND, "%s: %s", path, strerror(errno));
    }
    ts_status status = read_stream(stream, path, out);
    fclose(stream);
    return status;
}

ts_status ts_process_read_text(const char *path, ts_buffer *out) {
    TS_TRY(ts_process_read(path, out));
    return strcmp(path, "-") == 0 ? TS_OK : ts_saved_text_clean(out, path);
}

ts_status ts_process_write(const char *text, size_t bytes) {
    while (bytes > 0 && ts_process_signal == 0) {
        ssize_t written = write(STDOUT_FILENO, text, bytes);
        if (written >= 0) {
            text += written;
            bytes -= (size_t)written;
        } else if (errno == EPIPE) {
            ts_process_signal = SIGPIPE;
        } else if (errno != EINTR) {
            return TS_FAIL(TS_UNAVAILABLE, "standard output: %s", strerror(errno));
        }
    }
    return bytes == 0 ? TS_OK : TS_FAIL(TS_CANCELLED, "interrupted");
}

int ts_process_exit_code(ts_status status) {
    if (status == TS_OK || (status == TS_CANCELLED && ts_process_signal != 0)) {
        return EXIT_SUCCESS;
    }
    if (ts_error_message()[0] != '\0') {
        ts_log_error("%s", ts_error_message());
    }
    return EXIT_FAILURE;
}

int ts_process_usage_error(void) {
    ts_log_error("%s", ts_error_message());
    return TS_EXIT_USAGE;
}

int ts_process_model_error(ts_status status) {
    return status == TS_INVALID || status == TS_NOT_FOUND ? ts_process_usage_error() : ts_process_exit_code(status);
}
