/* Whether a file in the cache is still what the hub gave. */
#ifndef TS_COMMON_HUB_INTEGRITY_H
#define TS_COMMON_HUB_INTEGRITY_H

#include "kernels/base/status.h"

#include <stdbool.h>

typedef enum ts_hub_condition {
    TS_HUB_WHOLE,
    TS_HUB_MISSING,
    TS_HUB_DAMAGED,
    TS_HUB_EDITED,   /* a complete JSON file that is not the published one */
    TS_HUB_DOUBTFUL, /* a text that is not the published one; only the hub can tell an edit from a cut */
} ts_hub_condition;

/* A large file's ETag is its SHA-256, and a small one's is its id in Git. A mirror's may be neither. */
bool ts_hub_etag_is_hash(const char *etag);

/* Reads the whole file, and fails with TS_MISMATCH, giving both hashes, unless it has the one that `etag` is. */
ts_status ts_hub_check_hash(const char *path, const char *etag);

/* `path` is a blob, or a snapshot's entry, of the model's file `name`. Of sound weights it reads only the header. For
 * TS_HUB_DAMAGED, the error message names the path and the fault. */
ts_hub_condition ts_hub_inspect(const char *path, const char *name);

#endif
