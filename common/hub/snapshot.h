/* One commit of a hub's model in the cache, which is filled with the files that are asked for. Every message starts
 * with the model's name. */
#ifndef TS_COMMON_HUB_SNAPSHOT_H
#define TS_COMMON_HUB_SNAPSHOT_H

#include "common/hub/cache.h"

typedef struct ts_hub_snapshot {
    const char *label; /* the name as it was typed */
    ts_hub_name name;
    ts_hub_settings settings;
    ts_hub_cache cache;
    ts_hub_client *client; /* NULL once only the cache is used */
    char why_offline[1024];
    const char *remedy; /* for a file that the cache alone cannot give */
    bool skipped_wait;  /* only the cache is used because the hub was busy */
    char commit[TS_HUB_COMMIT_BYTES];
    char folder[PATH_MAX];
} ts_hub_snapshot;

/* Finds the commit that the name stands for: on the hub, or else in the cache. A busy hub is waited for only if the
 * cache has no commit, or with `insist`. `label` must outlive the snapshot, which must not move, and must be closed
 * whatever the outcome. */
ts_status ts_hub_snapshot_open(ts_hub_snapshot *snapshot, const char *label, const ts_hub_name *name, bool insist);

/* Sees that the folder has these files, and replaces any that are damaged. Unless they are `required`, it passes over
 * those that the model lacks, and without the hub, those that the cache lacks. */
ts_status ts_hub_snapshot_fetch(ts_hub_snapshot *snapshot, const char *const *names, size_t count, bool required);

/* The files that a snapshot's folder lacks, as the hub describes them. Their names are borrowed. */
typedef struct ts_hub_missing {
    ts_hub_file *files; /* the caller's to free, whatever the outcome */
    size_t count;
} ts_hub_missing;

/* The two halves of ts_hub_snapshot_fetch, for a caller that has something to check in between. */
ts_status ts_hub_snapshot_find(const ts_hub_snapshot *snapshot, const char *const *names, size_t count, bool required,
                               ts_hub_missing *out);
ts_status ts_hub_snapshot_download(ts_hub_snapshot *snapshot, const ts_hub_missing *missing);

/* Call once all is fetched. It makes this the commit that the revision stands for in the cache; but without weights it
 * displaces no other, which may be the only one that can run offline. Both allow a zeroed snapshot. */
void ts_hub_snapshot_remember(const ts_hub_snapshot *snapshot, bool has_weights);
void ts_hub_snapshot_close(ts_hub_snapshot *snapshot);

#endif
