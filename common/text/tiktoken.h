/* Reads Kimi's tokenizer files, tiktoken.model and tokenizer_config.json. */
#ifndef TS_COMMON_TEXT_TIKTOKEN_H
#define TS_COMMON_TEXT_TIKTOKEN_H

#include "common/text/definition.h"

/* Fills a definition that has been started. */
ts_status ts_tiktoken_read(const char *ranks_path, const char *config_path, ts_tokenizer_definition *out);

#endif
