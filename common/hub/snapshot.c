#include "common/hub/snapshot.h"

#include "common/base/log.h"
#include "common/formats/file.h"
#include "common/hub/download.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FIRST_CONTACT_ATTEMPTS = 3 /* few, since a machine with no network should hear so at once */
};

static ts_status labelled(const ts_hub_snapshot *snapshot, ts_status status) {
    return status == TS_OK ? TS_OK : TS_FAIL(status, "%s: %s", snapshot->label, ts_error_message());
}

/* With one attempt, not even a busy hub is waited for. */
static ts_status describe(const ts_hub_snapshot *snapshot, const char *revision, int attempts, ts_hub_file *file) {
    for (ts_hub_retries retries = {.attempts = attempts};;) {
        ts_status status = ts_hub_describe(snapshot->client, revision, file);
        if (status != TS_UNAVAILABLE || attempts == 1) {
            return status;
        }
        TS_TRY(ts_hub_back_off(snapshot->client, &retries));
    }
}

static ts_status ask_for_commit(ts_hub_snapshot *snapshot, int attempts) {
    TS_TRY(ts_hub_client_create(&snapshot->settings, snapshot->name.repository, &snapshot->client));
    ts_hub_file probe = {.name = "config.json"};
    TS_TRY(describe(snapshot, snapshot->name.revision, attempts, &probe));
    if (probe.commit[0] == '\0') {
        return TS_FAIL(TS_NOT_FOUND, "is not a path on disk, and %s has no such model or revision",
                       ts_hub_host(&snapshot->settings));
    }
    memcpy(snapshot->commit, probe.commit, sizeof probe.commit);
    return TS_OK;
}

static bool find_cached_commit(ts_hub_snapshot *snapshot) {
    const char *revision = snapshot->name.revision;
    if (ts_hub_is_commit(revision)) {
        memcpy(snapshot->commit, revision, sizeof snapshot->commit);
    } else if (!ts_hub_cache_read_ref(&snapshot->cache, revision, snapshot->commit)) {
        return false;
    }
    return ts_hub_cache_has(&snapshot->cache, snapshot->commit, "");
}

static ts_status explain_uncached(const ts_hub_snapshot *snapshot, ts_status status) {
    char ref[PATH_MAX];
    ts_hub_cache_ref_path(&snapshot->cache, snapshot->name.revision, ref);
    if (ts_path_is_present(ref)) {
        return TS_FAIL(status, "%s names no snapshot in the cache; %s; %s", ref, snapshot->why_offline,
                       snapshot->remedy);
    }
    return TS_FAIL(status, "is neither a path on disk nor in the cache at %s; %s", snapshot->settings.cache,
                   snapshot->why_offline);
}

static ts_status find_commit(ts_hub_snapshot *snapshot, bool insist) {
    const ts_hub_settings *settings = &snapshot->settings;
    TS_TRY(ts_hub_settings_read(&snapshot->settings));
    TS_TRY(ts_hub_cache_locate(settings->cache, snapshot->name.repository, &snapshot->cache));
    bool is_cached = find_cached_commit(snapshot);
    if (settings->offline != NULL) {
        snprintf(snapshot->why_offline, sizeof snapshot->why_offline, "%s forbids downloads", settings->offline);
        snapshot->remedy = "run once without that to fetch it";
        return is_cached ? TS_OK : explain_uncached(snapshot, TS_NOT_FOUND);
    }
    bool may_use_cache = is_cached && !insist;
    ts_status status = ask_for_commit(snapshot, may_use_cache ? 1 : FIRST_CONTACT_ATTEMPTS);
    if (status == TS_OK) {
        return TS_OK;
    }
    snprintf(snapshot->why_offline, sizeof snapshot->why_offline, "%s", ts_error_message());
    snapshot->remedy = "run again once the hub answers, to fetch it";
    if (may_use_cache) {
        ts_log_info("%s: %s; using the cache", snapshot->label, snapshot->why_offline);
        snapshot->skipped_wait = status == TS_UNAVAILABLE && ts_hub_is_busy(snapshot->client);
        ts_hub_snapshot_close(snapshot);
        return TS_OK;
    }
    return status == TS_UNAVAILABLE && !is_cached ? explain_uncached(snapshot, status) : status;
}

ts_status ts_hub_snapshot_open(ts_hub_snapshot *snapshot, const char *label, const ts_hub_name *name, bool insist) {
    *snapshot = (ts_hub_snapshot){.label = label, .name = *name};
    TS_TRY(labelled(snapshot, find_commit(snapshot, insist)));
    ts_hub_cache_snapshot_path(&snapshot->cache, snapshot->commit, "", snapshot->folder);
    return TS_OK;
}

typedef struct comparison {
    ts_mapped_file held;
    bool is_longer; /* the published file */
} comparison;

static ts_status compare(void *context, size_t offset, const char *data, size_t bytes) {
    comparison *self = context;
    size_t left = self->held.bytes - offset;
    bool differs = memcmp(self->held.data + offset, data, bytes < left ? bytes : left) != 0;
    self->is_longer = !differs && bytes > left;
    return differs || self->is_longer ? TS_CANCELLED : TS_OK;
}

/* Whether the cached file is a mere start of the published one. False if the hub cannot say. */
static bool is_cut_short(const ts_hub_snapshot *snapshot, const char *name, const char *path) {
    comparison self = {0};
    if (snapshot->client != NULL && ts_file_map(path, &self.held) == TS_OK) {
        ts_hub_file file = {.name = name};
        memcpy(file.commit, snapshot->commit, sizeof file.commit);
        (void)ts_hub_read(snapshot->client, &file, 0, compare, &self);
        ts_file_unmap(&self.held);
    }
    return self.is_longer;
}

/* Gives TS_HUB_WHOLE for a file to use as it is, TS_HUB_MISSING, or TS_HUB_DAMAGED with its message. */
static ts_hub_condition judge(const ts_hub_snapshot *snapshot, const char *name) {
    char path[PATH_MAX];
    ts_hub_cache_snapshot_path(&snapshot->cache, snapshot->commit, name, path);
    ts_hub_condition condition = ts_hub_inspect(path, name);
    if (condition == TS_HUB_DOUBTFUL && is_cut_short(snapshot, name, path)) {
        ts_error_set("%s: is truncated", path);
        return TS_HUB_DAMAGED;
    }
    if (condition == TS_HUB_DOUBTFUL || condition == TS_HUB_EDITED) {
        ts_log_info("%s: %s is not the published file, and is used as it is; delete it to fetch that", snapshot->label,
                    path);
        return TS_HUB_WHOLE;
    }
    return condition;
}

/* Leaves file->exists false if there is nothing to download. */
static ts_status find_file(const ts_hub_snapshot *snapshot, bool required, ts_hub_file *file) {
    const ts_hub_cache *cache = &snapshot->cache;
    if (!ts_hub_is_plain_path(file->name)) {
        return TS_FAIL(TS_INVALID, "names a file that is not plainly inside the model's folder");
    }
    ts_hub_condition condition = judge(snapshot, file->name);
    if (condition == TS_HUB_WHOLE) {
        return TS_OK;
    }
    if (condition == TS_HUB_DAMAGED) {
        if (snapshot->client == NULL) {
            return TS_FAIL(TS_MISMATCH, "%s; %s; %s", ts_error_message(), snapshot->why_offline, snapshot->remedy);
        }
        ts_log_info("%s: %s; fetching it again", snapshot->label, ts_error_message());
    }
    if (condition == TS_HUB_DAMAGED || !ts_hub_cache_knows_absent(cache, snapshot->commit, file->name)) {
        if (snapshot->client == NULL) {
            return required ? TS_FAIL(TS_NOT_FOUND, "the cache lacks its %s; %s; %s", file->name, snapshot->why_offline,
                                      snapshot->remedy)
                            : TS_OK;
        }
        TS_TRY(describe(snapshot, snapshot->commit, TS_HUB_ATTEMPTS, file));
        /* A mirror's bare 404 may pass, so it is not remembered. */
        if (!file->exists && file->commit[0] != '\0') {
            ts_hub_cache_note_absent(cache, snapshot->commit, file->name);
        }
        if (file->exists && strcmp(file->commit, snapshot->commit) != 0) {
            return TS_FAIL(TS_MISMATCH, "the hub gives %s of commit %s, not %s", file->name, file->commit,
                           snapshot->commit);
        }
    }
    return required && !file->exists ? TS_FAIL(TS_NOT_FOUND, "has no %s", file->name) : TS_OK;
}

ts_status ts_hub_snapshot_find(const ts_hub_snapshot *snapshot, const char *const *names, size_t count, bool required,
                               ts_hub_missing *out) {
    *out = (ts_hub_missing){.files = calloc(count + 1, sizeof *out->files)};
    if (out->files == NULL) {
        return labelled(snapshot, TS_FAIL(TS_EXHAUSTED, "out of host memory"));
    }
    for (size_t i = 0; i < count; i++) {
        ts_hub_file *file = &out->files[out->count];
        *file = (ts_hub_file){.name = names[i]};
        TS_TRY(labelled(snapshot, find_file(snapshot, required, file)));
        out->count += file->exists;
    }
    return TS_OK;
}

ts_status ts_hub_snapshot_download(ts_hub_snapshot *snapshot, const ts_hub_missing *missing) {
    if (missing->count == 0) {
        return TS_OK;
    }
    return labelled(
        snapshot, ts_hub_download(snapshot->client, &snapshot->cache, snapshot->label, missing->files, missing->count));
}

ts_status ts_hub_snapshot_fetch(ts_hub_snapshot *snapshot, const char *const *names, size_t count, bool required) {
    ts_hub_missing missing;
    ts_status status = ts_hub_snapshot_find(snapshot, names, count, required, &missing);
    if (status == TS_OK) {
        status = ts_hub_snapshot_download(snapshot, &missing);
    }
    free(missing.files);
    return status;
}

void ts_hub_snapshot_remember(const ts_hub_snapshot *snapshot, bool has_weights) {
    const char *revision = snapshot->name.revision;
    char older[TS_HUB_COMMIT_BYTES];
    if (snapshot->client != NULL && !ts_hub_is_commit(revision) &&
        (has_weights || !ts_hub_cache_read_ref(&snapshot->cache, revision, older))) {
        ts_hub_cache_write_ref(&snapshot->cache, revision, snapshot->commit);
    }
}

void ts_hub_snapshot_close(ts_hub_snapshot *snapshot) {
    ts_hub_client_destroy(snapshot->client);
    snapshot->client = NULL;
}
