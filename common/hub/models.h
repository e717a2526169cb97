/* Turns the Hugging Face names among a program's options into folders, with the files that the program will read. A
 * path on disk wins over a name, and never touches the network; one to a model's part of a cache becomes its snapshot.
 * Call these before any thread starts. */
#ifndef TS_COMMON_HUB_MODELS_H
#define TS_COMMON_HUB_MODELS_H

#include "common/base/engine_options.h"

/* As ts_engine_options_check, once `model` and `drafter` have been pointed at their folders. */
ts_status ts_hub_resolve_models(ts_engine_options *engine, ts_engine_role role);
/* The same for a program that reads only configs. */
ts_status ts_hub_resolve_configs(ts_engine_options *engine);

/* As ts_model_path_check, once *model has been pointed at `folder` if it was a name. */
ts_status ts_hub_resolve_tokenizer(const char **model, char folder[PATH_MAX]);

#endif
