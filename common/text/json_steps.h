/* Reads the steps that tokenizer.json puts around its model: normalizer, pre_tokenizer, post_processor and decoder. */
#ifndef TS_COMMON_TEXT_JSON_STEPS_H
#define TS_COMMON_TEXT_JSON_STEPS_H

#include "common/text/definition.h"

/* Sets `nfc` and `leading_token`, which it does not compare with the vocabulary, and adds the splitter's patterns. */
ts_status ts_json_steps_read(ts_json_fields root, ts_tokenizer_definition *definition);

#endif
