#include "common/base/log.h"

#include <stdarg.h>
#include <stdio.h>

static const char *program_name = "treespec";
static bool errors_only;

void ts_log_setup(const char *program, bool quiet) {
    program_name = program;
    errors_only = quiet;
}

/* One write a line, so that the lines of processes that share a terminal do not mix. */
__attribute__((format(printf, 2, 0))) static void write_line(const char *level, const char *format, va_list arguments) {
    char text[2048];
    vsnprintf(text, sizeof text, format, arguments);
    fprintf(stderr, "%s: %s%s\n", program_name, level, text);
}

void ts_log_info(const char *format, ...) {
    if (errors_only) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    write_line("", format, arguments);
    va_end(arguments);
}

void ts_log_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line("error: ", format, arguments);
    va_end(arguments);
}
