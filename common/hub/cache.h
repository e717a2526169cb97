/* One model's part of the Hugging Face cache, laid out as huggingface_hub does it:
 *
 *     models--OWNER--MODEL/blobs/ETAG                  a file's contents; ETAG.incomplete while it downloads
 *                          snapshots/COMMIT/FILE       a relative link to its blob
 *                          refs/REVISION               the commit
 *                          .no_exist/COMMIT/FILE       empty: the commit has no such file
 *     .locks/models--OWNER--MODEL/ETAG.lock            held with flock by whoever writes the blob
 *
 * Every name given here has passed the checks of name.h. */
#ifndef TS_COMMON_HUB_CACHE_H
#define TS_COMMON_HUB_CACHE_H

#include "common/hub/client.h"
#include "common/hub/integrity.h"

typedef struct ts_hub_cache {
    char folder[PATH_MAX], locks[PATH_MAX];
} ts_hub_cache;

/* Creates nothing. It leaves room in a path for any names below it, so the functions that follow cannot run out. */
ts_status ts_hub_cache_locate(const char *root, const char *repository, ts_hub_cache *out);

/* If *path is a model's part of any cache, or its snapshots/, points it at `folder`: the snapshot of refs/main, or else
 * the only one. Fails with TS_INVALID if that leaves none or several. Any other path stays as it is. */
ts_status ts_hub_cache_enter(const char **path, char folder[PATH_MAX]);

/* `file` is "" for the snapshot's folder. */
void ts_hub_cache_snapshot_path(const ts_hub_cache *cache, const char *commit, const char *file, char out[PATH_MAX]);
void ts_hub_cache_blob_path(const ts_hub_cache *cache, const ts_hub_file *file, bool partial, char out[PATH_MAX]);
void ts_hub_cache_ref_path(const ts_hub_cache *cache, const char *revision, char out[PATH_MAX]);

/* A link whose blob has been deleted does not count. */
bool ts_hub_cache_has(const ts_hub_cache *cache, const char *commit, const char *file);
ts_hub_condition ts_hub_cache_inspect(const ts_hub_cache *cache, const char *commit, const char *file);
bool ts_hub_cache_knows_absent(const ts_hub_cache *cache, const char *commit, const char *file);
bool ts_hub_cache_read_ref(const ts_hub_cache *cache, const char *revision, char commit[TS_HUB_COMMIT_BYTES]);

/* These two do what they can, since a cache that has all the files may be read-only. */
void ts_hub_cache_note_absent(const ts_hub_cache *cache, const char *commit, const char *file);
void ts_hub_cache_write_ref(const ts_hub_cache *cache, const char *revision, const char *commit);

/* Makes the folder of the blobs, and fails with TS_EXHAUSTED unless its disk has that much room. */
ts_status ts_hub_cache_make_room(const ts_hub_cache *cache, size_t bytes);

/* Waits for the lock of the file's blob. Closing *descriptor releases it. */
ts_status ts_hub_cache_lock(const ts_hub_cache *cache, const ts_hub_file *file, int *descriptor);

/* Puts the file's blob in its snapshot, in place of whatever is there. The caller holds the lock. */
ts_status ts_hub_cache_link(const ts_hub_cache *cache, const ts_hub_file *file);

/* The failure that errno gives for a write to `path`. */
ts_status ts_hub_cache_write_failure(const char *path);

#endif
