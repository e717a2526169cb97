#include "common/formats/checkpoint.h"

#include "common/base/affixes.h"
#include "common/formats/file.h"
#include "common/formats/folder_hints.h"
#include "common/formats/kdtr.h"
#include "common/formats/safetensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)TS_KDTR_MAX_RANK <= (int)TS_MAX_TENSOR_RANK, "every KDTR shape fits a tensor");

static const char CONFIG[] = "config.json";
static const char GENERATION_CONFIG[] = "generation_config.json";
static const char MODELOPT_CONFIG[] = "hf_quant_config.json";
static const char SINGLE_FILE[] = "model.safetensors";
static const char INDEX[] = "model.safetensors.index.json";
static const char KDTR_MAGIC[] = "KDTR";

typedef struct shard {
    struct shard *next;
    const char *name; /* borrowed from the index */
    char path[PATH_MAX];
    ts_mapped_file file;
    ts_safetensors tensors;
} shard;

typedef struct json_file {
    char path[PATH_MAX];
    json_t *object;
} json_file;

struct ts_checkpoint {
    char path[PATH_MAX];
    json_file config;
    json_file generation_config, modelopt_config;
    /* Its keys are the tensors' names. The values are shard names for a sharded folder, and offsets for a bundle. A
     * folder with a single file has no index. */
    json_file index;
    shard *shards; /* those opened so far */
    ts_mapped_file bundle_file;
    ts_kdtr bundle;
    bool config_only;
};

static bool is_bundle(const ts_checkpoint *checkpoint) {
    return checkpoint->bundle_file.data != NULL;
}

static void close_shard(shard *closing) {
    ts_safetensors_close(&closing->tensors);
    ts_file_unmap(&closing->file);
    free(closing);
}

static ts_status read_shard(const char *folder, shard *opening) {
    TS_TRY(ts_path_join(folder, opening->name, opening->path));
    TS_TRY(ts_file_map(opening->path, &opening->file));
    return ts_safetensors_open(opening->file.data, opening->file.bytes, opening->path, &opening->tensors);
}

static ts_status get_shard(ts_checkpoint *checkpoint, const char *name, const shard **out) {
    for (*out = checkpoint->shards; *out != NULL; *out = (*out)->next) {
        if (strcmp((*out)->name, name) == 0) {
            return TS_OK;
        }
    }
    shard *opening = calloc(1, sizeof *opening);
    if (opening == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "%s: out of memory", checkpoint->path);
    }
    opening->name = name;
    ts_status status = read_shard(checkpoint->path, opening);
    if (status != TS_OK) {
        close_shard(opening);
        return status;
    }
    opening->next = checkpoint->shards;
    *out = checkpoint->shards = opening;
    return TS_OK;
}

/* Only the name is judged. Where a link leads is its owner's choice, and the Hugging Face cache is made of links. */
static bool stays_in_folder(const char *name) {
    if (name[0] == '\0' || name[0] == '/') {
        return false;
    }
    for (const char *part = name; *part != '\0'; part += strspn(part, "/")) {
        size_t bytes = strcspn(part, "/");
        if (bytes == 2 && strncmp(part, "..", 2) == 0) {
            return false;
        }
        part += bytes;
    }
    return true;
}

static ts_status read_index(json_file *index) {
    json_t *whole;
    TS_TRY(ts_json_load(index->path, &whole));
    index->object = json_incref(json_object_get(whole, "weight_map"));
    json_decref(whole);
    if (!json_is_object(index->object)) {
        return TS_FAIL(TS_INVALID, "%s: has no weight_map object", index->path);
    }
    const char *tensor;
    json_t *name;
    json_object_foreach(index->object, tensor, name) {
        if (!json_is_string(name) || !stays_in_folder(json_string_value(name))) {
            return TS_FAIL(TS_INVALID, "%s: the shard of tensor %s is not a file name inside the folder", index->path,
                           tensor);
        }
    }
    return TS_OK;
}

/* Beside NAME_config.json it is NAME_hf_quant_config.json. */
static ts_status read_modelopt_config(ts_checkpoint *checkpoint) {
    const char *config = checkpoint->config.path;
    json_file *file = &checkpoint->modelopt_config;
    if (!ts_ends_with(config, CONFIG)) {
        return TS_OK;
    }
    int bytes =
        snprintf(file->path, PATH_MAX, "%.*s%s", (int)(strlen(config) - strlen(CONFIG)), config, MODELOPT_CONFIG);
    return bytes < PATH_MAX && ts_path_is_present(file->path) ? ts_json_load(file->path, &file->object) : TS_OK;
}

static ts_status read_folder_configs(ts_checkpoint *checkpoint) {
    TS_TRY(ts_path_join(checkpoint->path, CONFIG, checkpoint->config.path));
    ts_status status = ts_json_load(checkpoint->config.path, &checkpoint->config.object);
    TS_TRY(status == TS_NOT_FOUND ? ts_hint_at_config(checkpoint->path, status) : status);
    TS_TRY(ts_path_join(checkpoint->path, GENERATION_CONFIG, checkpoint->generation_config.path));
    if (ts_path_is_present(checkpoint->generation_config.path)) {
        TS_TRY(ts_json_load(checkpoint->generation_config.path, &checkpoint->generation_config.object));
    }
    return read_modelopt_config(checkpoint);
}

static ts_status open_folder(ts_checkpoint *checkpoint) {
    TS_TRY(read_folder_configs(checkpoint));
    /* As in transformers, a single file wins over an index. */
    char single_path[PATH_MAX];
    TS_TRY(ts_path_join(checkpoint->path, SINGLE_FILE, single_path));
    if (ts_path_is_present(single_path)) {
        const shard *single;
        return get_shard(checkpoint, SINGLE_FILE, &single);
    }
    TS_TRY(ts_path_join(checkpoint->path, INDEX, checkpoint->index.path));
    if (!ts_path_is_present(checkpoint->index.path)) {
        return ts_hint_at_weights(checkpoint->path,
                                  TS_FAIL(TS_NOT_FOUND, "%s: is missing, and so is %s", single_path, INDEX));
    }
    return read_index(&checkpoint->index);
}

static ts_status index_bundle(ts_checkpoint *checkpoint) {
    json_t *offsets = checkpoint->index.object = json_object();
    ts_kdtr rest = checkpoint->bundle;
    ts_kdtr_array array;
    for (size_t offset = rest.offset; ts_kdtr_next(&rest, &array); offset = rest.offset) {
        if (json_object_get(offsets, array.name) != NULL) {
            return TS_FAIL(TS_INVALID, "%s: has two arrays named %s", checkpoint->path, array.name);
        }
        if (json_object_set_new_nocheck(offsets, array.name, json_integer((json_int_t)offset)) != 0) {
            return TS_FAIL(TS_EXHAUSTED, "%s: out of memory", checkpoint->path);
        }
    }
    return TS_OK;
}

static ts_status open_bundle(ts_checkpoint *checkpoint) {
    TS_TRY(ts_file_map(checkpoint->path, &checkpoint->bundle_file));
    const char *reason = ts_kdtr_open(checkpoint->bundle_file.data, checkpoint->bundle_file.bytes, &checkpoint->bundle);
    if (reason != NULL) {
        ts_error_set("%s: %s; a model is a folder or a whole KDTR bundle", checkpoint->path, reason);
        return ts_hint_at_file(checkpoint->path, TS_INVALID);
    }
    TS_TRY(index_bundle(checkpoint));
    ts_kdtr_array config;
    if (!ts_kdtr_find(&checkpoint->bundle, CONFIG, &config) || config.dtype != TS_KDTR_U8) {
        return TS_FAIL(TS_INVALID, "%s: is not a model bundle: it has no u8 array %s", checkpoint->path, CONFIG);
    }
    memcpy(checkpoint->index.path, checkpoint->path, PATH_MAX);
    TS_TRY(ts_path_join(checkpoint->path, CONFIG, checkpoint->config.path));
    return ts_json_parse(config.data, config.bytes, checkpoint->config.path, &checkpoint->config.object);
}

static ts_status open_whole(ts_checkpoint *checkpoint) {
    return ts_path_is_folder(checkpoint->path) ? open_folder(checkpoint) : open_bundle(checkpoint);
}

static ts_status open_config(ts_checkpoint *checkpoint) {
    checkpoint->config_only = true;
    if (ts_path_is_folder(checkpoint->path)) {
        return read_folder_configs(checkpoint);
    }
    ts_mapped_file file;
    TS_TRY(ts_file_map(checkpoint->path, &file));
    bool is_kdtr = file.bytes >= strlen(KDTR_MAGIC) && memcmp(file.data, KDTR_MAGIC, strlen(KDTR_MAGIC)) == 0;
    ts_file_unmap(&file);
    if (is_kdtr) {
        return open_bundle(checkpoint);
    }
    memcpy(checkpoint->config.path, checkpoint->path, PATH_MAX);
    TS_TRY(ts_json_load(checkpoint->config.path, &checkpoint->config.object));
    return read_modelopt_config(checkpoint);
}

static ts_status create(const char *path, ts_status (*read)(ts_checkpoint *), ts_checkpoint **out) {
    *out = NULL;
    ts_checkpoint *checkpoint = calloc(1, sizeof *checkpoint);
    if (checkpoint == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "%s: out of memory", path);
    }
    ts_status status;
    if (snprintf(checkpoint->path, PATH_MAX, "%s", path) >= PATH_MAX) {
        status = TS_FAIL(TS_INVALID, "%.400s...: the path is too long", path);
    } else {
        status = read(checkpoint);
    }
    if (status != TS_OK) {
        ts_checkpoint_close(checkpoint);
        return status;
    }
    *out = checkpoint;
    return TS_OK;
}

ts_status ts_checkpoint_open(const char *path, ts_checkpoint **out) {
    return create(path, open_whole, out);
}

ts_status ts_checkpoint_open_config(const char *path, ts_checkpoint **out) {
    return create(path, open_config, out);
}

bool ts_checkpoint_is_config_only(const ts_checkpoint *checkpoint) {
    return checkpoint->config_only;
}

void ts_checkpoint_close(ts_checkpoint *checkpoint) {
    if (checkpoint == NULL) {
        return;
    }
    while (checkpoint->shards != NULL) {
        shard *closing = checkpoint->shards;
        checkpoint->shards = closing->next;
        close_shard(closing);
    }
    json_decref(checkpoint->config.object);
    json_decref(checkpoint->generation_config.object);
    json_decref(checkpoint->modelopt_config.object);
    json_decref(checkpoint->index.object);
    ts_file_unmap(&checkpoint->bundle_file);
    free(checkpoint);
}

ts_json_fields ts_checkpoint_config(const ts_checkpoint *checkpoint, ts_status *status) {
    return (ts_json_fields){checkpoint->config.object, checkpoint->config.path, status};
}

ts_json_fields ts_checkpoint_generation_config(const ts_checkpoint *checkpoint, ts_status *status) {
    return (ts_json_fields){checkpoint->generation_config.object, checkpoint->generation_config.path, status};
}

ts_json_fields ts_checkpoint_modelopt_config(const ts_checkpoint *checkpoint, ts_status *status) {
    return (ts_json_fields){checkpoint->modelopt_config.object, checkpoint->modelopt_config.path, status};
}

const json_t *ts_checkpoint_weight_map(const ts_checkpoint *checkpoint) {
    return is_bundle(checkpoint) ? NULL : checkpoint->index.object;
}

bool ts_checkpoint_has(const ts_checkpoint *checkpoint, const char *name) {
    if (checkpoint->config_only) {
        return false;
    }
    if (checkpoint->index.object == NULL) {
        return ts_safetensors_has(&checkpoint->shards->tensors, name);
    }
    return json_object_get(checkpoint->index.object, name) != NULL;
}

bool ts_checkpoint_stores(ts_checkpoint *checkpoint, const char *name) {
    const char *file = json_string_value(json_object_get(ts_checkpoint_weight_map(checkpoint), name));
    const shard *holder;
    if (file != NULL && get_shard(checkpoint, file, &holder) == TS_OK) {
        return ts_safetensors_has(&holder->tensors, name);
    }
    return ts_checkpoint_has(checkpoint, name);
}

static ts_status bundle_tensor(const ts_checkpoint *checkpoint, size_t offset, ts_tensor *out) {
    static const ts_kdtr_dtype CODES[] = {
        [TS_F32] = TS_KDTR_F32, [TS_BF16] = TS_KDTR_BF16, [TS_F16] = TS_KDTR_F16,
        [TS_I32] = TS_KDTR_I32, [TS_I64] = TS_KDTR_I64,   [TS_U8] = TS_KDTR_U8,
    };
    ts_kdtr rest = checkpoint->bundle;
    rest.offset = offset;
    ts_kdtr_array array;
    if (!ts_kdtr_next(&rest, &array)) {
        return TS_FAIL(TS_INVALID, "%s: changed while it was being read", checkpoint->path);
    }
    for (size_t i = 0; i < sizeof CODES / sizeof *CODES; i++) {
        if (CODES[i] == array.dtype) {
            *out = (ts_tensor){.data = array.data, .dtype = (ts_dtype)i, .rank = array.rank, .file = checkpoint->path};
            memcpy(out->shape, array.shape, sizeof array.shape);
            return TS_OK;
        }
    }
    return TS_FAIL(TS_UNSUPPORTED, "%s: tensor %s has the unsupported dtype code %d", checkpoint->path, array.name,
                   (int)array.dtype);
}

ts_status ts_checkpoint_tensor(ts_checkpoint *checkpoint, const char *name, ts_tensor *out) {
    if (checkpoint->config_only) {
        return TS_FAIL(TS_NOT_FOUND, "%s: only its config was read, so it has no tensor %s", checkpoint->path, name);
    }
    if (checkpoint->index.object == NULL) {
        return ts_safetensors_tensor(&checkpoint->shards->tensors, name, out);
    }
    const json_t *place = json_object_get(checkpoint->index.object, name);
    if (place == NULL) {
        return TS_FAIL(TS_NOT_FOUND, "%s: has no tensor %s", checkpoint->index.path, name);
    }
    if (is_bundle(checkpoint)) {
        return bundle_tensor(checkpoint, (size_t)json_integer_value(place), out);
    }
    const shard *holder;
    TS_TRY(get_shard(checkpoint, json_string_value(place), &holder));
    return ts_safetensors_tensor(&holder->tensors, name, out);
}
