/* Reads the headers by which a server says when to ask again. Each gives seconds, or 0 for a value that names no time
 * to come. */
#ifndef TS_COMMON_HUB_RATE_LIMIT_H
#define TS_COMMON_HUB_RATE_LIMIT_H

#include <time.h>

/* Retry-After: a number of seconds, or an HTTP date. */
double ts_retry_after_seconds(const char *value, time_t now);

/* RateLimit, until every quota that is used up has been reset. It takes the hub's list, `"api";r=0;t=55, ...`, and the
 * earlier IETF drafts' `limit=100, remaining=0, reset=55`. */
double ts_rate_limit_seconds(const char *value);

/* RateLimit-Reset, of the first drafts. */
double ts_rate_limit_reset_seconds(const char *value);

#endif
