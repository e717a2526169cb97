/* Validates the names of a hub's models, revisions and files, since all of them become paths in the cache. */
#ifndef TS_COMMON_HUB_NAME_H
#define TS_COMMON_HUB_NAME_H

#include <stdbool.h>

enum {
    TS_HUB_NAME_BYTES = 240,
    TS_HUB_COMMIT_BYTES = 41,
};

typedef struct ts_hub_name {
    char repository[TS_HUB_NAME_BYTES]; /* OWNER/MODEL */
    char revision[TS_HUB_NAME_BYTES];   /* a branch, a tag or a commit */
} ts_hub_name;

/* Whether `text` is OWNER/MODEL or OWNER/MODEL@REVISION. What ends like a model's file is taken for a path. */
bool ts_hub_name_parse(const char *text, ts_hub_name *out);

bool ts_hub_is_commit(const char *text);

/* Whether it fits TS_HUB_NAME_BYTES, has no control character, and goes down one folder for each slash. */
bool ts_hub_is_plain_path(const char *text);

bool ts_hub_is_weights_file(const char *text);

#endif
