#include "common/base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

static const char *program_name = "treespec";
static bool errors_only;
static atomic_bool passing_line_shows;

static const char ERASE_LINE[] = "\r\033[K";

void ts_log_setup(const char *program, bool quiet) {
    program_name = program;
    errors_only = quiet;
}

/* One write a line, so that the lines of processes that share a terminal do not mix. */
__attribute__((format(printf, 3, 0))) static void write_line(const char *level, bool passing, const char *format,
                                                             va_list arguments) {
    char text[2048];
    vsnprintf(text, sizeof text, format, arguments);
    const char *start = atomic_exchange(&passing_line_shows, passing) ? ERASE_LINE : "";
    fprintf(stderr, "%s%s: %s%s%s", start, program_name, level, text, passing ? "" : "\n");
}

void ts_log_info(const char *format, ...) {
    if (errors_only) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    write_line("", false, format, arguments);
    va_end(arguments);
}

void ts_log_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line("error: ", false, format, arguments);
    va_end(arguments);
}

void ts_log_passing(const char *format, ...) {
    if (errors_only) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    write_line("", true, format, arguments);
    va_end(arguments);
}

void ts_log_erase(void) {
    if (atomic_exchange(&passing_line_shows, false)) {
        fputs(ERASE_LINE, stderr);
    }
}
