#include "common/base/log.h"

#include <jansson.h>
#include <math.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    TEXT_BYTES = 2048,
    FREQUENT_EVENTS_A_SECOND = 50,
    VALUE_FORMAT = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15),
};

static const char *_Atomic latest_name = "treespec";
static _Thread_local const char *own_name;
static atomic_bool errors_only, as_json;
static atomic_bool passing_line_shows;
static atomic_long dropped_events;

static const char ERASE_LINE[] = "\r\033[K";

void ts_log_setup(const char *program, bool quiet) {
    latest_name = own_name = program;
    errors_only = quiet;
}

static const char *program_name(void) {
    return own_name != NULL ? own_name : latest_name;
}

void ts_log_use_json(bool json) {
    as_json = json;
}

/* A path or a message that was cut short need not be UTF-8, which JSON must be. */
static json_t *text_value(const char *text) {
    json_t *value = json_string(text);
    if (value != NULL) {
        return value;
    }
    char ascii[TEXT_BYTES];
    snprintf(ascii, sizeof ascii, "%s", text);
    for (char *at = ascii; *at != '\0'; at++) {
        *at = (char)((unsigned char)*at < 0x80 ? *at : '?');
    }
    return json_string(ascii);
}

static json_t *field_value(const ts_log_field *field) {
    if (field->text != NULL) {
        return text_value(field->text);
    }
    double millionths = round(field->number * 1e6) / 1e6;
    return millionths == floor(millionths) ? json_integer((json_int_t)millionths) : json_real(millionths);
}

/* Here and below, a line is one write, so that the lines of processes that share a terminal do not mix. */
static void write_json(const char *level, json_t *fields) {
    struct timespec now;
    struct tm parts;
    char stamp[48];
    clock_gettime(CLOCK_REALTIME, &now);
    size_t bytes = strftime(stamp, sizeof stamp, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    snprintf(stamp + bytes, sizeof stamp - bytes, ".%03ldZ", now.tv_nsec / 1000000);
    json_t *line = json_pack("{ss ss ss}", "time", stamp, "level", level, "program", program_name());
    json_object_update(line, fields);
    char *text = json_dumps(line, VALUE_FORMAT);
    if (text != NULL) {
        fprintf(stderr, "%s\n", text);
    }
    free(text);
    json_decref(line);
}

static void write_text(const char *level, bool passing, const char *text) {
    const char *start = atomic_exchange(&passing_line_shows, passing) ? ERASE_LINE : "";
    fprintf(stderr, "%s%s: %s%s%s", start, program_name(), level, text, passing ? "" : "\n");
}

__attribute__((format(printf, 3, 0))) static void write_line(bool is_error, bool passing, const char *format,
                                                             va_list arguments) {
    char text[TEXT_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    if (!as_json) {
        write_text(is_error ? "error: " : "", passing, text);
    } else if (!passing) {
        json_t *fields = json_pack("{so}", "message", text_value(text));
        write_json(is_error ? "error" : "info", fields);
        json_decref(fields);
    }
}

void ts_log_info(const char *format, ...) {
    if (errors_only) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    write_line(false, false, format, arguments);
    va_end(arguments);
}

void ts_log_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line(true, false, format, arguments);
    va_end(arguments);
}

void ts_log_passing(const char *format, ...) {
    if (errors_only) {
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    write_line(false, true, format, arguments);
    va_end(arguments);
}

void ts_log_erase(void) {
    if (atomic_exchange(&passing_line_shows, false)) {
        fputs(ERASE_LINE, stderr);
    }
}

/* As name=value, with each value spelled as in JSON, so that no text can forge a field or a line. */
static void write_pairs(json_t *fields) {
    char text[TEXT_BYTES] = "";
    const char *name;
    json_t *value;
    json_object_foreach(fields, name, value) {
        char *spelled = json_dumps(value, VALUE_FORMAT);
        size_t used = strlen(text);
        snprintf(text + used, sizeof text - used, "%s%s=%s", used > 0 ? " " : "", name, spelled != NULL ? spelled : "");
        free(spelled);
    }
    write_text("", false, text);
}

void ts_log_event(const char *event, const ts_log_field *fields, size_t count) {
    if (errors_only) {
        return;
    }
    if (poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, 0) != 1) {
        dropped_events++;
        return;
    }
    json_t *all = json_pack("{ss}", "event", event);
    for (const ts_log_field *field = fields; field < fields + count; field++) {
        if (field->text == NULL || field->text[0] != '\0') {
            json_object_set_new(all, field->name, field_value(field));
        }
    }
    long dropped = atomic_exchange(&dropped_events, 0);
    if (dropped > 0) {
        json_object_set_new(all, "dropped_lines", json_integer(dropped));
    }
    if (as_json) {
        write_json("info", all);
    } else {
        write_pairs(all);
    }
    json_decref(all);
}

void ts_log_frequent_event(const char *event, const ts_log_field *fields, size_t count) {
    static _Atomic time_t second;
    static atomic_int in_second;
    time_t now = time(NULL);
    if (atomic_exchange(&second, now) != now) {
        in_second = 0;
    }
    if (in_second++ < FREQUENT_EVENTS_A_SECOND) {
        ts_log_event(event, fields, count);
    } else {
        dropped_events++;
    }
}

void ts_log_refusal(const char *api, const char *id, const char *status, const char *cause) {
    const ts_log_field fields[] = {{"api", api, 0}, {"id", id, 0}, {"status", status, 0}, {"cause", cause, 0}};
    ts_log_frequent_event("refusal", fields, sizeof fields / sizeof *fields);
}
