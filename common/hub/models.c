#include "common/hub/models.h"

#include "common/base/affixes.h"
#include "common/base/log.h"
#include "common/decoder/taps.h"
#include "common/formats/file.h"
#include "common/hub/download.h"
#include "common/hub/snapshot.h"

#include <stdlib.h>
#include <string.h>

static const char *const CONFIG = "config.json";
static const char *const GENERATION_CONFIG = "generation_config.json";
static const char *const MODELOPT_CONFIG = "hf_quant_config.json";
static const char *const SINGLE_FILE = "model.safetensors";
static const char *const INDEX = "model.safetensors.index.json";
static const char TIKTOKEN[] = "tiktoken.model";
static const char *const TOKENIZER_FILES[] = {"tokenizer.json", TIKTOKEN, "tokenizer_config.json"};
static const char *const CHAT_FILES[] = {"chat_template.jinja", "additional_chat_templates/tool_use.jinja",
                                         "chat_template.json", "special_tokens_map.json"};

/* How much of the models a program wants. */
typedef struct errand {
    enum {
        CONFIGS,
        ALL_BUT_WEIGHTS,
        ALL
    } extent;
    ts_engine_role role;
    ts_hub_preflight *preflight; /* or NULL */
    const void *context;
} errand;

/* One model. It is all zeros unless it was given by name. */
typedef struct named_model {
    ts_hub_snapshot snapshot;
    ts_checkpoint *index; /* or NULL; it owns the shards' names */
    ts_hub_missing weights;
} named_model;

/* Who will read a checkpoint's tensors. */
typedef struct reader {
    ts_engine_role role;
    bool has_drafter;
    bool drafts_by_mtp;
    bool reads_target; /* or else the drafter */
    ts_target_config target;
} reader;

static bool is_under(const char *tensor, const char *prefix, const char *start) {
    return ts_starts_with(tensor, prefix) && ts_starts_with(tensor + strlen(prefix), start);
}

static bool is_read_by_mtp(const ts_target_config *target, const char *tensor) {
    char scope[TS_MAX_TENSOR_NAME];
    ts_mtp_scope(target, scope);
    return is_under(tensor, scope, ".") || is_under(tensor, target->body_prefix, "norm.");
}

/* Nobody reads a vision tower. */
static bool is_read(const reader *who, const char *tensor) {
    static const char LAYERS[] = "layers.";
    const ts_target_config *target = &who->target;
    if (!who->reads_target) {
        return (who->role & TS_ROLE_DRAFTER) || ts_starts_with(tensor, "fc") || ts_starts_with(tensor, "input_norm.");
    }
    if (who->drafts_by_mtp && target->mtp != NULL && is_read_by_mtp(target, tensor)) {
        return true;
    }
    if (is_under(tensor, target->head_prefix, "lm_head.")) {
        return (who->role & TS_ROLE_VERIFIER) || who->has_drafter;
    }
    if (is_under(tensor, target->body_prefix, LAYERS)) {
        return (who->role & TS_ROLE_VERIFIER) &&
               strtol(tensor + strlen(target->body_prefix) + strlen(LAYERS), NULL, 10) < target->decoder.layers;
    }
    /* The fingerprint needs the embedding, even without a drafter. */
    return is_under(tensor, target->body_prefix, who->role & TS_ROLE_VERIFIER ? "" : "embed_tokens.");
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

static ts_status find_shards(named_model *model, reader *who) {
    TS_TRY(ts_checkpoint_open(model->snapshot.folder, &model->index));
    TS_TRY(who->reads_target ? ts_target_config_read(model->index, &who->target) : TS_OK);
    const char **names = calloc(json_object_size(ts_checkpoint_weight_map(model->index)) + 1, sizeof *names);
    if (names == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    size_t count = 0;
    ts_status status = list_shards(&model->snapshot, model->index, who, names, &count);
    if (status == TS_OK) {
        free(model->weights.files);
        model->weights = (ts_hub_missing){0};
        status = ts_hub_snapshot_find(&model->snapshot, names, count, true, &model->weights);
    }
    free(names);
    return status;
}

static bool holds(const ts_hub_snapshot *snapshot, const char *file) {
    return ts_hub_cache_has(&snapshot->cache, snapshot->commit, file);
}

/* A single file wins over an index, as it does when the folder is read. */
static ts_status find_weights(named_model *model, reader who) {
    ts_hub_snapshot *snapshot = &model->snapshot;
    TS_TRY(ts_hub_snapshot_find(snapshot, &SINGLE_FILE, 1, false, &model->weights));
    if (model->weights.count > 0 || holds(snapshot, SINGLE_FILE)) {
        return TS_OK;
    }
    TS_TRY(ts_hub_snapshot_fetch(snapshot, &INDEX, 1, false));
    if (holds(snapshot, INDEX)) {
        return find_shards(model, &who);
    }
    return snapshot->client == NULL
               ? TS_FAIL(TS_NOT_FOUND, "%s: the cache lacks its weights, %s or %s; %s; %s", snapshot->label,
                         SINGLE_FILE, INDEX, snapshot->why_offline, snapshot->remedy)
               : TS_FAIL(TS_UNSUPPORTED, "%s: has neither %s nor %s, and no other form of weights is supported",
                         snapshot->label, SINGLE_FILE, INDEX);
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

/* Fetches all of it but its weights. */
static ts_status survey_target(named_model *target, ts_engine_role role, const ts_engine_options *engine) {
    ts_hub_snapshot *snapshot = &target->snapshot;
    TS_TRY(check_supported(snapshot->folder));
    TS_TRY(holds(snapshot, GENERATION_CONFIG) ? TS_OK : ts_hub_snapshot_fetch(snapshot, &GENERATION_CONFIG, 1, false));
    TS_TRY(fetch_tokenizer(snapshot));
    if (role & TS_ROLE_DRAFTER) {
        TS_TRY(ts_hub_snapshot_fetch(snapshot, CHAT_FILES, sizeof CHAT_FILES / sizeof *CHAT_FILES, false));
    }
    reader who = {.role = role, .has_drafter = ts_engine_options_draft_weights(engine) != NULL, .reads_target = true};
    who.drafts_by_mtp = (role & TS_ROLE_DRAFTER) && who.has_drafter && engine->drafter == NULL;
    return find_weights(target, who);
}

/* A whole model's tokenizer is compared with the target's. */
static ts_status survey_drafter(named_model *drafter, ts_engine_role role) {
    ts_checkpoint *checkpoint;
    TS_TRY(ts_checkpoint_open_config(drafter->snapshot.folder, &checkpoint));
    bool is_sibling = ts_is_sibling_form(ts_checkpoint_config(checkpoint, &(ts_status){TS_OK}));
    ts_checkpoint_close(checkpoint);
    TS_TRY(is_sibling && (role & TS_ROLE_DRAFTER) ? fetch_tokenizer(&drafter->snapshot) : TS_OK);
    return find_weights(drafter, (reader){.role = role});
}

static size_t lacking_bytes(const named_model *model) {
    return ts_hub_lacking_bytes(&model->snapshot.cache, model->weights.files, model->weights.count);
}

/* Both models go to one disk, which must hold them together. */
static ts_status download_weights(const ts_engine_options *engine, const errand *wanted, named_model *target,
                                  named_model *drafter) {
    if (target->weights.count == 0 && drafter->weights.count == 0) {
        return TS_OK;
    }
    const ts_hub_snapshot *first = target->weights.count > 0 ? &target->snapshot : &drafter->snapshot;
    size_t bytes = lacking_bytes(target) + lacking_bytes(drafter);
    ts_status status = ts_hub_cache_make_room(&first->cache, bytes);
    if (status != TS_OK) {
        return TS_FAIL(status, "%s: %s", first->label, ts_error_message());
    }
    if (wanted->extent == ALL_BUT_WEIGHTS) {
        ts_log_info("%s has room for the %.1f MB that are still to download", first->settings.cache,
                    (double)bytes / 1e6);
        return TS_OK;
    }
    TS_TRY(wanted->preflight != NULL ? wanted->preflight(engine, wanted->context) : TS_OK);
    TS_TRY(ts_hub_snapshot_download(&drafter->snapshot, &drafter->weights));
    return ts_hub_snapshot_download(&target->snapshot, &target->weights);
}

/* Both names and paths are checked before anything large is fetched. */
static ts_status fetch_models(ts_engine_options *engine, const errand *wanted, bool insist, named_model *target,
                              named_model *drafter) {
    TS_TRY(fetch_config(&engine->model, engine->model_folder, insist, &target->snapshot));
    TS_TRY(is_named(&target->snapshot) ? ts_hub_snapshot_fetch(&target->snapshot, &MODELOPT_CONFIG, 1, false) : TS_OK);
    ts_status status = fetch_config(&engine->drafter, engine->drafter_folder, insist, &drafter->snapshot);
    if (status != TS_OK) {
        return is_named(&drafter->snapshot) && ts_hub_is_gated(drafter->snapshot.client)
                   ? TS_FAIL(status, "%s; or name another drafter, or use --drafter lookup, which needs no weights",
                             ts_error_message())
                   : status;
    }
    TS_TRY(ts_engine_options_check(engine));
    if (wanted->extent == CONFIGS) {
        return TS_OK;
    }
    TS_TRY(is_named(&target->snapshot) ? survey_target(target, wanted->role, engine) : TS_OK);
    TS_TRY(is_named(&drafter->snapshot) ? survey_drafter(drafter, wanted->role) : TS_OK);
    return download_weights(engine, wanted, target, drafter);
}

static void close_model(named_model *model) {
    free(model->weights.files);
    ts_checkpoint_close(model->index);
    ts_hub_snapshot_close(&model->snapshot);
    *model = (named_model){0};
}

static ts_status resolve(ts_engine_options *engine, errand wanted) {
    named_model target = {0};
    named_model drafter = {0};
    const ts_engine_options typed = *engine;
    ts_status status = fetch_models(engine, &wanted, false, &target, &drafter);
    /* The cache was tried in place of a busy hub, and was not enough. */
    if (status != TS_OK && (target.snapshot.skipped_wait || drafter.snapshot.skipped_wait)) {
        close_model(&drafter);
        close_model(&target);
        *engine = typed;
        status = fetch_models(engine, &wanted, true, &target, &drafter);
    }
    if (status == TS_OK) {
        ts_hub_snapshot_remember(&target.snapshot, wanted.extent == ALL);
        ts_hub_snapshot_remember(&drafter.snapshot, wanted.extent == ALL);
    }
    close_model(&drafter);
    close_model(&target);
    return status;
}

ts_status ts_hub_resolve_models(ts_engine_options *engine, ts_engine_role role, bool dry_run) {
    return resolve(engine, (errand){.extent = dry_run ? ALL_BUT_WEIGHTS : ALL, .role = role});
}

ts_status ts_hub_resolve_with_preflight(ts_engine_options *engine, ts_hub_preflight *preflight, const void *context) {
    return resolve(engine, (errand){ALL, TS_ROLE_BOTH, preflight, context});
}

ts_status ts_hub_resolve_configs(ts_engine_options *engine) {
    return resolve(engine, (errand){.extent = CONFIGS});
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
