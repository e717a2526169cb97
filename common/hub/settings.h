/* What the environment says about the hub, read as huggingface_hub reads it. docs/hub.md lists the variables. */
#ifndef TS_COMMON_HUB_SETTINGS_H
#define TS_COMMON_HUB_SETTINGS_H

#include "kernels/base/status.h"

#include <limits.h>
#include <stdbool.h>

typedef struct ts_hub_settings {
    char endpoint[1024]; /* with no slash at its end */
    char cache[PATH_MAX];
    char token[4096];                /* empty if there is none */
    const char *ca_file, *ca_folder; /* NULL leaves the system's */
    const char *offline;             /* the variable that forbids the network, or NULL */
    long answer_seconds;             /* for a file's description */
    long stall_seconds;              /* that a download may go without a byte */
} ts_hub_settings;

ts_status ts_hub_settings_read(ts_hub_settings *out);

/* The endpoint without any user and password, for messages. */
const char *ts_hub_host(const ts_hub_settings *settings);

#endif
