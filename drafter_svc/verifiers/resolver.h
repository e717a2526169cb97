/* Keeps the addresses of a list of HOST:PORT names up to date, on a thread of its own, as DNS can take seconds. */
#ifndef TS_DRAFTER_SVC_VERIFIERS_RESOLVER_H
#define TS_DRAFTER_SVC_VERIFIERS_RESOLVER_H

#include "common/base/buffer.h"

#include <stdbool.h>

enum {
    TS_MAX_ADDRESS_BYTES = 264,
    TS_MAX_VERIFIERS = 1024,
};

typedef struct ts_endpoint {
    char name[TS_MAX_ADDRESS_BYTES];    /* as it was given */
    char address[TS_MAX_ADDRESS_BYTES]; /* with a numeric host; empty if the name has never resolved */
} ts_endpoint;

typedef struct ts_resolver ts_resolver;

/* Fails unless `names` is HOST:PORT[,HOST:PORT...]. */
ts_status ts_resolver_check(const char *names);

/* `names` has been checked, and must outlive the resolver. */
ts_status ts_resolver_create(const char *names, int interval_seconds, ts_resolver **out);
void ts_resolver_destroy(ts_resolver *resolver); /* NULL is allowed */

/* If there is news since the last call, hands over the whole list, of ts_endpoint, for the caller to free. A name that
 * fails to resolve keeps the addresses that it had. */
bool ts_resolver_take(ts_resolver *resolver, ts_buffer *endpoints);

#endif
