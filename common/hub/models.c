#include "common/hub/models.h"

#include "common/base/affixes.h"
#include "common/decoder/config.h"
#include "common/formats/file.h"
#include "common/hub/snapshot.h"

#include <stdlib.h>
#include <string.h>

static const char *const CONFIG = "config.json";
static const char *const GENERATION_CONFIG = "generation_config.json";
static const char *const SINGLE_FILE = "model.safetensors";
static const char *const INDEX = "model.safetensors.index.json";
static const char TIKTOKEN[] = "tiktoken.model";
static const char *const TOKENIZER_FILES[] = {"tokenizer.json", TIKTOKEN, "tokenizer_config.json"};
static const char *const CHAT_FILES[] = {"chat_template.jinja", "chat_template.json", "special_tokens_map.json"};

/* Who will read a checkpoint's tensors. */
typedef struct reader {
    ts_engine_role role;
    bool has_drafter;
    bool reads_target; /* or else the drafter */
    ts_target_config target;
} reader;

static bool is_read(const reader *who, const char *tensor) {
    static const char LAYERS[] = "model.layers.";
    if (!who->reads_target) {
        return (who->role & TS_ROLE_DRAFTER) || ts_starts_with(tensor, "fc.");
    }
    if (!ts_starts_with(tensor, who->target.tensor_prefix)) {
        return false; /* a vision tower's */
    }
    tensor += strlen(who->target.tensor_prefix);
    if (ts_starts_with(tensor, "lm_head.")) {
        return (who->role & TS_ROLE_VERIFIER) || who->has_drafter;
    }
    if (who->role & TS_ROLE_VERIFIER) {
        return !ts_starts_with(tensor, LAYERS) ||
               strtol(tensor + strlen(LAYERS), NULL, 10) < who->target.decoder.layers;
    }
    return ts_starts_with(tensor, "model.embed_tokens."); /* which the fingerprint needs, even without a drafter */
}

/* Gives each shard once. The names are the checkpoint's. */
static ts_status list_shards(const ts_hub_snapshot *snapshot, const ts_checkpoint *checkpoint, const reader *who,
                             const char **names, size_t *count) {
    const char *tensor;
    json_t *shard;
    json_object_foreach((json_t *)ts_checkpoint_weight_map(checkpoint), tensor, shard) {
        const char *name = json_string_value(shard);
        bool is_new = is_read(who, tensor);
        for (size_t i = *count; is_new && i > 0; i--) {
            is_new = strcmp(names[i - 1], name) != 0;
        }
        if (is_new && !ts_hub_is_weights_file(name)) {
            return TS_FAIL(TS_INVALID, "%s: %s names a shard that is not a safetensors file", snapshot->label, INDEX);
        }
        if (is_new) {
            names[(*count)++] = name;
        }
    }
    return TS_OK;
}

static ts_status fetch_shards(ts_hub_snapshot *snapshot, const ts_checkpoint *checkpoint, reader *who) {
    TS_TRY(who->reads_target ? ts_target_config_read(checkpoint, &who->target) : TS_OK);
    const char **names = calloc(json_object_size(ts_checkpoint_weight_map(checkpoint)) + 1, sizeof *names);
    if (names == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    size_t count = 0;
    ts_status status = list_shards(snapshot, checkpoint, who, names, &count);
    if (status == TS_OK) {
        status = ts_hub_snapshot_fetch(snapshot, names, count, true);
    }
    free(names);
    return status;
}

static bool holds(const ts_hub_snapshot *snapshot, const char *file) {
    return ts_hub_cache_has(&snapshot->cache, snapshot->commit, file);
}

/* A single file wins over an index, as it does when the folder is read. */
static ts_status fetch_weights(ts_hub_snapshot *snapshot, reader who) {
    TS_TRY(ts_hub_snapshot_fetch(snapshot, &SINGLE_FILE, 1, false));
    if (holds(snapshot, SINGLE_FILE)) {
        return TS_OK;
    }
    TS_TRY(ts_hub_snapshot_fetch(snapshot, &INDEX, 1, false));
    if (!holds(snapshot, INDEX)) {
        return snapshot->client == NULL
                   ? TS_FAIL(TS_NOT_FOUND, "%s: the cache lacks its weights, %s or %s; %s; %s", snapshot->label,
                             SINGLE_FILE, INDEX, snapshot->why_offline, snapshot->remedy)
                   : TS_FAIL(TS_UNSUPPORTED, "%s: has neither %s nor %s, and no other form of weights is supported",
                             snapshot->label, SINGLE_FILE, INDEX);
    }
    ts_checkpoint *checkpoint;
    TS_TRY(ts_checkpoint_open(snapshot->folder, &checkpoint));
    ts_status status = fetch_shards(snapshot, checkpoint, &who);
    ts_checkpoint_close(checkpoint);
    return status;
}

/* Leaves the snapshot zeroed unless *model is a name. */
static ts_status open_if_named(const char **model, char folder[PATH_MAX], bool insist, ts_hub_snapshot *snapshot) {
    ts_hub_name name;
    if (*model == NULL || ts_path_is_present(*model) || !ts_hub_name_parse(*model, &name)) {
        return *model != NULL ? ts_hub_cache_enter(model, folder) : TS_OK;
    }
    TS_TRY(ts_hub_snapshot_open(snapshot, *model, &name, insist));
    *model = memcpy(folder, snapshot->folder, PATH_MAX);
    return TS_OK;
}

static bool is_named(const ts_hub_snapshot *snapshot) {
    return snapshot->label != NULL;
}

static ts_status fetch_config(const char **model, char folder[PATH_MAX], bool insist, ts_hub_snapshot *snapshot) {
    TS_TRY(open_if_named(model, folder, insist, snapshot));
    if (!is_named(snapshot)) {
        return TS_OK;
    }
    TS_TRY(ts_hub_snapshot_fetch(snapshot, &CONFIG, 1, true));
    /* Whatever reads the config reads this too, if it is there, so it must be whole. */
    bool is_there = ts_hub_cache_inspect(&snapshot->cache, snapshot->commit, GENERATION_CONFIG) != TS_HUB_MISSING;
    return is_there ? ts_hub_snapshot_fetch(snapshot, &GENERATION_CONFIG, 1, false) : TS_OK;
}

static ts_status fetch_tokenizer(ts_hub_snapshot *snapshot) {
    return ts_hub_snapshot_fetch(snapshot, TOKENIZER_FILES, sizeof TOKENIZER_FILES / sizeof *TOKENIZER_FILES, false);
}

/* A model that treespec cannot run is refused before its weights are downloaded. */
static ts_status check_supported(const char *folder) {
    ts_checkpoint *checkpoint;
    TS_TRY(ts_checkpoint_open_config(folder, &checkpoint));
    ts_target_config config;
    ts_status status = ts_target_config_read(checkpoint, &config);
    ts_checkpoint_close(checkpoint);
    return status;
}

static ts_status fetch_target(ts_hub_snapshot *snapshot, ts_engine_role role, bool has_drafter) {
    TS_TRY(check_supported(snapshot->folder));
    TS_TRY(holds(snapshot, GENERATION_CONFIG) ? TS_OK : ts_hub_snapshot_fetch(snapshot, &GENERATION_CONFIG, 1, false));
    TS_TRY(fetch_tokenizer(snapshot));
    if (role & TS_ROLE_DRAFTER) {
        TS_TRY(ts_hub_snapshot_fetch(snapshot, CHAT_FILES, sizeof CHAT_FILES / sizeof *CHAT_FILES, false));
    }
    return fetch_weights(snapshot, (reader){.role = role, .has_drafter = has_drafter, .reads_target = true});
}

/* Both names and paths are checked before anything large is fetched. `role` is NULL for configs alone. */
static ts_status fetch_models(ts_engine_options *engine, const ts_engine_role *role, bool insist,
                              ts_hub_snapshot *target, ts_hub_snapshot *drafter) {
    TS_TRY(fetch_config(&engine->model, engine->model_folder, insist, target));
    TS_TRY(fetch_config(&engine->drafter, engine->drafter_folder, insist, drafter));
    TS_TRY(ts_engine_options_check(engine));
    if (role == NULL) {
        return TS_OK;
    }
    TS_TRY(is_named(target) ? fetch_target(target, *role, engine->drafter != NULL) : TS_OK);
    return is_named(drafter) ? fetch_weights(drafter, (reader){.role = *role}) : TS_OK;
}

static ts_status resolve(ts_engine_options *engine, const ts_engine_role *role) {
    ts_hub_snapshot target = {0};
    ts_hub_snapshot drafter = {0};
    const ts_engine_options typed = *engine;
    ts_status status = fetch_models(engine, role, false, &target, &drafter);
    /* The cache was tried in place of a busy hub, and was not enough. */
    if (status != TS_OK && (target.skipped_wait || drafter.skipped_wait)) {
        ts_hub_snapshot_close(&drafter);
        ts_hub_snapshot_close(&target);
        *engine = typed;
        status = fetch_models(engine, role, true, &target, &drafter);
    }
    if (status == TS_OK) {
        ts_hub_snapshot_remember(&target, role != NULL);
        ts_hub_snapshot_remember(&drafter, role != NULL);
    }
    ts_hub_snapshot_close(&drafter);
    ts_hub_snapshot_close(&target);
    return status;
}

ts_status ts_hub_resolve_models(ts_engine_options *engine, ts_engine_role role) {
    return resolve(engine, &role);
}

ts_status ts_hub_resolve_configs(ts_engine_options *engine) {
    return resolve(engine, NULL);
}

static ts_status require_tokenizer(const char **model, char folder[PATH_MAX], bool insist, ts_hub_snapshot *snapshot) {
    TS_TRY(open_if_named(model, folder, insist, snapshot));
    if (!is_named(snapshot)) {
        return ts_model_path_check("model", *model);
    }
    TS_TRY(fetch_tokenizer(snapshot));
    /* With neither form, this fails and says why. */
    bool has_either = holds(snapshot, TIKTOKEN) || holds(snapshot, TOKENIZER_FILES[0]);
    TS_TRY(has_either ? TS_OK : ts_hub_snapshot_fetch(snapshot, TOKENIZER_FILES, 1, true));
    ts_hub_snapshot_remember(snapshot, false);
    return TS_OK;
}

ts_status ts_hub_resolve_tokenizer(const char **model, char folder[PATH_MAX]) {
    ts_hub_snapshot snapshot = {0};
    const char *typed = *model;
    ts_status status = require_tokenizer(model, folder, false, &snapshot);
    if (status != TS_OK && snapshot.skipped_wait) {
        *model = typed;
        status = require_tokenizer(model, folder, true, &snapshot);
    }
    ts_hub_snapshot_close(&snapshot);
    return status;
}
