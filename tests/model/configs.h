/* Makes checkpoints from edited configs, and checks how they are refused. Everything lasts until end_case. */
#ifndef TS_TESTS_MODEL_CONFIGS_H
#define TS_TESTS_MODEL_CONFIGS_H

#include "common/formats/checkpoint.h"

json_t *load_json(const char *path);
json_t *parse_json(const char *text); /* with ' for " */

/* Merges `patch`, as for parse_json, into `config` at every depth, and returns `config`. */
json_t *patched(json_t *config, const char *patch);

const char *folder_with(const json_t *config); /* a temporary one, with nothing else */

/* A temporary folder with that config, and the tensors of one safetensors file, or with NULL none. */
ts_checkpoint *checkpoint_of(const json_t *config, const char *tensors_path);

/* The call must have failed, with one line that holds "config.json" and each of the space-separated `words`. */
void expect_refusal(ts_status status, const char *words);

#endif
