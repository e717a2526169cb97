/* Requests for one model's files, on libcurl. They use only ENDPOINT/OWNER/MODEL/resolve/REVISION/FILE, which every
 * mirror serves. A failure is TS_UNAVAILABLE exactly if trying again may help. Messages leave out the model's name. */
#ifndef TS_COMMON_HUB_CLIENT_H
#define TS_COMMON_HUB_CLIENT_H

#include "common/hub/name.h"
#include "common/hub/settings.h"

#include <stddef.h>

typedef struct ts_hub_client ts_hub_client;

typedef struct ts_hub_file {
    const char *name;
    bool exists;
    char commit[TS_HUB_COMMIT_BYTES]; /* may be empty if the file does not exist */
    char etag[TS_HUB_NAME_BYTES];     /* names its blob; on the hub itself, it is a hash of the contents */
    size_t bytes;
} ts_hub_file;

/* Takes the bytes at `offset` of a file. A failure ends the request, and is its outcome. */
typedef ts_status ts_hub_sink(void *context, size_t offset, const char *data, size_t bytes);

/* The settings and the repository's name must outlive the client. */
ts_status ts_hub_client_create(const ts_hub_settings *settings, const char *repository, ts_hub_client **out);
/* Another client for the same model, with connections of its own. A client is for one thread at a time. */
ts_status ts_hub_client_clone(const ts_hub_client *client, ts_hub_client **out);
void ts_hub_client_destroy(ts_hub_client *client); /* NULL is allowed */

/* Fills the rest of `file` from its name. That there is no such file is not a failure. */
ts_status ts_hub_describe(ts_hub_client *client, const char *revision, ts_hub_file *file);

/* Passes the file from `offset` on to the sink; or from its start, if the server takes no ranges. */
ts_status ts_hub_read(ts_hub_client *client, const ts_hub_file *file, size_t offset, ts_hub_sink *sink, void *context);

/* Whether the latest answer was that the model is gated. NULL is allowed. */
bool ts_hub_is_gated(const ts_hub_client *client);

/* Whether the latest answer was to come back later: HTTP 429, or a refusal with Retry-After. */
bool ts_hub_is_busy(const ts_hub_client *client);

enum {
    TS_HUB_ATTEMPTS = 8 /* in a row that bring nothing, with half a minute of pauses between them in all */
};

/* The failures in a row so far. Set `attempts`, and zero the rest. */
typedef struct ts_hub_retries {
    int attempts; /* to allow; a busy hub always gets TS_HUB_ATTEMPTS */
    int failures;
    double waited_seconds;
} ts_hub_retries;

/* After a request has failed with TS_UNAVAILABLE: logs that, and sleeps as long as the server asked, or for longer the
 * more failures there have been. Instead it fails likewise, at once, if the attempts or the time to wait are used up.
 */
ts_status ts_hub_back_off(const ts_hub_client *client, ts_hub_retries *retries);

#endif
