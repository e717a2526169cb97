#include "kernels/base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[TS_ERROR_MESSAGE_BYTES];

void ts_error_set(const char *format, ...) {
    char text[TS_ERROR_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* Messages quote names from files and peers, which must not break the line or steer a terminal. */
    for (char *at = text; *at != '\0'; at++) {
        if ((unsigned char)*at < ' ' || *at == '\x7f') {
            *at = '?';
        }
    }
    memcpy(message, text, strlen(text) + 1);
}

const char *ts_error_message(void) {
    return message;
}
