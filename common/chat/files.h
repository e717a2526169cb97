/* What a model's folder says about chat: its templates, and the spellings of the tokens that they refer to by name. */
#ifndef TS_COMMON_CHAT_FILES_H
#define TS_COMMON_CHAT_FILES_H

#include "kernels/base/status.h"

#include <jansson.h>

typedef struct ts_chat_files {
    json_t *source;       /* a string */
    json_t *tools_source; /* the template for requests with tools, or NULL if there is only the one */
    json_t *tokens;       /* an object: bos_token and its like */
} ts_chat_files;

/* Fails with TS_NOT_FOUND, and only then, if there is no template. Release the files even after a failure. */
ts_status ts_chat_files_read(const char *folder, ts_chat_files *out);
void ts_chat_files_release(ts_chat_files *files);

#endif
