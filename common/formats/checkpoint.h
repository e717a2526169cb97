/* A model's config and named tensors, from a Hugging Face folder or a KDTR model bundle. For one thread at a time. */
#ifndef TS_COMMON_FORMATS_CHECKPOINT_H
#define TS_COMMON_FORMATS_CHECKPOINT_H

#include "common/formats/json.h"
#include "kernels/dtype.h"

enum {
    TS_MAX_TENSOR_RANK = 8
};

typedef struct ts_checkpoint ts_checkpoint;

/* Row-major and read-only, mapped from its file, and valid until the checkpoint is closed. */
typedef struct ts_tensor {
    const void *data; /* of any alignment */
    ts_dtype dtype;
    int rank;
    int64_t shape[TS_MAX_TENSOR_RANK];
    const char *file; /* for messages */
} ts_tensor;

/* Reads the config and the index. A shard is opened when one of its tensors is first asked for, so the shards that a
 * service does not need may be absent. */
ts_status ts_checkpoint_open(const char *path, ts_checkpoint **out);
/* The config alone, for planning: `path` is a folder, a bundle or a config's JSON file. It has no tensors. */
ts_status ts_checkpoint_open_config(const char *path, ts_checkpoint **out);
static inline ts_status ts_checkpoint_open_as(const char *path, bool config_only, ts_checkpoint **out) {
    return config_only ? ts_checkpoint_open_config(path, out) : ts_checkpoint_open(path, out);
}
bool ts_checkpoint_is_config_only(const ts_checkpoint *checkpoint);
void ts_checkpoint_close(ts_checkpoint *checkpoint); /* NULL is allowed */

/* The top of config.json, with failures going to *status. */
ts_json_fields ts_checkpoint_config(const ts_checkpoint *checkpoint, ts_status *status);
/* The top of generation_config.json; its object is NULL if there is none. */
ts_json_fields ts_checkpoint_generation_config(const ts_checkpoint *checkpoint, ts_status *status);
/* The same for hf_quant_config.json. */
ts_json_fields ts_checkpoint_modelopt_config(const ts_checkpoint *checkpoint, ts_status *status);

/* For a sharded folder: an object from each tensor's name to its shard's. Otherwise NULL. */
const json_t *ts_checkpoint_weight_map(const ts_checkpoint *checkpoint);

bool ts_checkpoint_has(const ts_checkpoint *checkpoint, const char *name);
/* The same, but it opens the shard, since an index may still name a tied tensor that was dropped in saving. A shard
 * that cannot be opened is taken to have it. */
bool ts_checkpoint_stores(ts_checkpoint *checkpoint, const char *name);

/* Fails, naming the file, if the tensor is absent, cut short, or of a type that ts_dtype lacks. */
ts_status ts_checkpoint_tensor(ts_checkpoint *checkpoint, const char *name, ts_tensor *out);

#endif
