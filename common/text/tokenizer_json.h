/* Reads a byte-level BPE from tokenizer.json, and what tokenizer_config.json adds to it. */
#ifndef TS_COMMON_TEXT_TOKENIZER_JSON_H
#define TS_COMMON_TEXT_TOKENIZER_JSON_H

#include "common/text/definition.h"

/* Fills a definition that has been started. The config need not exist. Any other kind of tokenizer fails with
 * TS_UNSUPPORTED. */
ts_status ts_tokenizer_json_read(const char *path, const char *config_path, ts_tokenizer_definition *out);

#endif
