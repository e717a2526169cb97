/* Turns the Hugging Face names among a program's options into folders, with the files that the program will read. A
 * path on disk wins over a name, and never touches the network; one to a model's part of a cache becomes its snapshot.
 * Call these before any thread starts. */
#ifndef TS_COMMON_HUB_MODELS_H
#define TS_COMMON_HUB_MODELS_H

#include "common/base/engine_options.h"

/* As ts_engine_options_check, once `model` and `drafter` have been pointed at their folders. A dry run fetches all but
 * the weights, and checks that the disk has room for those. */
ts_status ts_hub_resolve_models(ts_engine_options *engine, ts_engine_role role, bool dry_run);

/* The same for both services. If weights are to be downloaded, `preflight` is called first, when the options name
 * folders that hold all the rest. Its failure prevents the download. */
typedef ts_status ts_hub_preflight(const ts_engine_options *engine, const void *context);
ts_status ts_hub_resolve_with_preflight(ts_engine_options *engine, ts_hub_preflight *preflight, const void *context);

/* The same for a program that reads only configs. */
ts_status ts_hub_resolve_configs(ts_engine_options *engine);

/* As ts_model_path_check, once *model has been pointed at `folder` if it was a name. */
ts_status ts_hub_resolve_tokenizer(const char **model, char folder[PATH_MAX]);

#endif
