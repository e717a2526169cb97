/* Explains the usual wrong paths to a model, by what is there instead. */
#ifndef TS_COMMON_FORMATS_FOLDER_HINTS_H
#define TS_COMMON_FORMATS_FOLDER_HINTS_H

#include "kernels/base/status.h"

/* Each takes the failure that has just happened, adds to its message any hint that it has, and returns it. */
ts_status ts_hint_at_config(const char *folder, ts_status failure);  /* the folder has no config.json */
ts_status ts_hint_at_weights(const char *folder, ts_status failure); /* it has no weights that can be read */
ts_status ts_hint_at_file(const char *path, ts_status failure);      /* a file was given that is no bundle */

#endif
