#include "common/hub/rate_limit.h"

#include <curl/curl.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static const char SPACE[] = " \t";

/* The decimal number that fills the text up to one of `ends` or its own end; -1 if there is none. */
static double read_number(const char *text, const char *ends) {
    text += strspn(text, SPACE);
    char *end = NULL;
    double number = strtod(text, &end);
    bool is_decimal = end > text && end == text + strspn(text, "0123456789.");
    return is_decimal && strchr(ends, end[strspn(end, SPACE)]) != NULL ? number : -1;
}

double ts_retry_after_seconds(const char *value, time_t now) {
    double seconds = read_number(value, "");
    if (seconds >= 0) {
        return seconds;
    }
    time_t date = curl_getdate(value, NULL);
    return date > now ? difftime(date, now) : 0;
}

/* A server drops the fraction of a second from what is left of its window. */
static double until_reset(double seconds) {
    return seconds >= 0 ? seconds + 1 : 0;
}

/* The number of a field `key=NUMBER`, or `otherwise` for any other field. */
static double read_field(const char *field, const char *key, double otherwise) {
    field += strspn(field, SPACE);
    if (strncmp(field, key, strlen(key)) != 0) {
        return otherwise;
    }
    field += strlen(key);
    field += strspn(field, SPACE);
    return *field == '=' ? read_number(field + 1, ";,") : otherwise;
}

static const char *field_end(const char *field) {
    for (bool is_quoted = false; *field != '\0' && (is_quoted || (*field != ';' && *field != ',')); field++) {
        is_quoted ^= *field == '"';
    }
    return field;
}

double ts_rate_limit_seconds(const char *value) {
    double longest = 0;
    double remaining = -1;
    double reset = -1;
    for (const char *field = value;; field++) {
        remaining = read_field(field, "r", read_field(field, "remaining", remaining));
        reset = read_field(field, "t", read_field(field, "reset", reset));
        field = field_end(field);
        /* A comma ends a quota of the list, but in the earlier form it only parts the fields. */
        bool ends_quota = *field == '\0' || (*field == ',' && strchr(value, ';') != NULL);
        if (ends_quota) {
            longest = fmax(longest, remaining <= 0 ? until_reset(reset) : 0);
            remaining = reset = -1;
        }
        if (*field == '\0') {
            return longest;
        }
    }
}

double ts_rate_limit_reset_seconds(const char *value) {
    return until_reset(read_number(value, ""));
}
