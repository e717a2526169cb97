#include "common/hub/cache.h"

#include "common/base/log.h"
#include "common/formats/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum {
    MAX_ROOT_BYTES = PATH_MAX - 4 * TS_HUB_NAME_BYTES
};

static const char ADVICE[] = "HF_HUB_CACHE chooses another folder";

__attribute__((format(printf, 2, 3))) static void format_path(char out[PATH_MAX], const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out, PATH_MAX, format, arguments);
    va_end(arguments);
}

ts_status ts_hub_cache_locate(const char *root, const char *repository, ts_hub_cache *out) {
    if (strlen(root) > MAX_ROOT_BYTES) {
        return TS_FAIL(TS_INVALID, "%.400s...: the cache's path is too long", root);
    }
    int owner = (int)strcspn(repository, "/");
    char name[PATH_MAX];
    format_path(name, "models--%.*s--%s", owner, repository, repository + owner + 1);
    format_path(out->folder, "%s/%s", root, name);
    format_path(out->locks, "%s/.locks/%s", root, name);
    return TS_OK;
}

void ts_hub_cache_snapshot_path(const ts_hub_cache *cache, const char *commit, const char *file, char out[PATH_MAX]) {
    format_path(out, "%s/snapshots/%s%s%s", cache->folder, commit, file[0] != '\0' ? "/" : "", file);
}

void ts_hub_cache_blob_path(const ts_hub_cache *cache, const ts_hub_file *file, bool partial, char out[PATH_MAX]) {
    format_path(out, "%s/blobs/%s%s", cache->folder, file->etag, partial ? ".incomplete" : "");
}

static void absence_path(const ts_hub_cache *cache, const char *commit, const char *file, char out[PATH_MAX]) {
    format_path(out, "%s/.no_exist/%s/%s", cache->folder, commit, file);
}

void ts_hub_cache_ref_path(const ts_hub_cache *cache, const char *revision, char out[PATH_MAX]) {
    format_path(out, "%s/refs/%s", cache->folder, revision);
}

ts_status ts_hub_cache_write_failure(const char *path) {
    return TS_FAIL(TS_EXHAUSTED, "cannot write %s: %s; %s", path, strerror(errno), ADVICE);
}

/* Makes each folder that a slash in `path` ends. */
static ts_status make_folders(const char *path) {
    for (const char *slash = strchr(path + 1, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        char folder[PATH_MAX];
        format_path(folder, "%.*s", (int)(slash - path), path);
        if (!ts_path_is_folder(folder) && mkdir(folder, 0777) != 0 && errno != EEXIST) {
            return ts_hub_cache_write_failure(folder);
        }
    }
    return TS_OK;
}

static bool write_text(const char *path, const char *text) {
    FILE *stream = make_folders(path) == TS_OK ? fopen(path, "we") : NULL;
    if (stream == NULL) {
        return false;
    }
    bool written = fputs(text, stream) >= 0;
    return fclose(stream) == 0 && written;
}

bool ts_hub_cache_has(const ts_hub_cache *cache, const char *commit, const char *file) {
    char path[PATH_MAX];
    ts_hub_cache_snapshot_path(cache, commit, file, path);
    return access(path, F_OK) == 0;
}

ts_hub_condition ts_hub_cache_inspect(const ts_hub_cache *cache, const char *commit, const char *file) {
    char path[PATH_MAX];
    ts_hub_cache_snapshot_path(cache, commit, file, path);
    return ts_hub_inspect(path, file);
}

bool ts_hub_cache_knows_absent(const ts_hub_cache *cache, const char *commit, const char *file) {
    char path[PATH_MAX];
    absence_path(cache, commit, file, path);
    return access(path, F_OK) == 0;
}

void ts_hub_cache_note_absent(const ts_hub_cache *cache, const char *commit, const char *file) {
    char path[PATH_MAX];
    absence_path(cache, commit, file, path);
    write_text(path, "");
}

bool ts_hub_cache_read_ref(const ts_hub_cache *cache, const char *revision, char commit[TS_HUB_COMMIT_BYTES]) {
    char path[PATH_MAX];
    ts_hub_cache_ref_path(cache, revision, path);
    FILE *stream = fopen(path, "re");
    if (stream == NULL) {
        return false;
    }
    bool is_read = fgets(commit, TS_HUB_COMMIT_BYTES, stream) != NULL;
    fclose(stream);
    return is_read && ts_hub_is_commit(commit);
}

void ts_hub_cache_write_ref(const ts_hub_cache *cache, const char *revision, const char *commit) {
    char known[TS_HUB_COMMIT_BYTES];
    if (ts_hub_cache_read_ref(cache, revision, known) && strcmp(known, commit) == 0) {
        return;
    }
    char path[PATH_MAX];
    char draft[PATH_MAX];
    ts_hub_cache_ref_path(cache, revision, path);
    format_path(draft, "%s/ref.%d.incomplete", cache->folder, (int)getpid());
    if (make_folders(path) == TS_OK && (!write_text(draft, commit) || rename(draft, path) != 0)) {
        unlink(draft);
    }
}

/* Gives the last of them too. */
static int count_snapshots(const ts_hub_cache *cache, char commit[TS_HUB_COMMIT_BYTES]) {
    char path[PATH_MAX];
    format_path(path, "%s/snapshots", cache->folder);
    DIR *listing = opendir(path);
    if (listing == NULL) {
        return 0;
    }
    int count = 0;
    for (const struct dirent *entry = readdir(listing); entry != NULL; entry = readdir(listing)) {
        if (ts_hub_is_commit(entry->d_name)) {
            memcpy(commit, entry->d_name, TS_HUB_COMMIT_BYTES);
            count++;
        }
    }
    closedir(listing);
    return count;
}

/* Whether `path` is a model's part of a cache, or its snapshots/. */
static bool find_model_part(const char *path, ts_hub_cache *cache) {
    char entry[PATH_MAX];
    format_path(entry, "%s/config.json", path);
    if (ts_path_is_present(entry) || realpath(path, cache->folder) == NULL || strlen(cache->folder) > MAX_ROOT_BYTES) {
        return false;
    }
    char *last = strrchr(cache->folder, '/');
    if (strcmp(last, "/snapshots") == 0) {
        *last = '\0';
    }
    format_path(entry, "%s/snapshots", cache->folder);
    char commit[TS_HUB_COMMIT_BYTES];
    return ts_path_is_folder(entry) &&
           (strstr(cache->folder, "/models--") != NULL || count_snapshots(cache, commit) > 0);
}

ts_status ts_hub_cache_enter(const char **path, char folder[PATH_MAX]) {
    ts_hub_cache cache;
    if (!find_model_part(*path, &cache)) {
        return TS_OK;
    }
    char commit[TS_HUB_COMMIT_BYTES];
    bool has_main = ts_hub_cache_read_ref(&cache, "main", commit) && ts_hub_cache_has(&cache, commit, "");
    int count = has_main ? 1 : count_snapshots(&cache, commit);
    if (count != 1) {
        return TS_FAIL(TS_INVALID,
                       "%s: is a Hugging Face cache's folder with %d snapshots, and refs/main names none of them; give "
                       "a folder in snapshots/, or the model's name",
                       *path, count);
    }
    ts_hub_cache_snapshot_path(&cache, commit, "", folder);
    *path = folder;
    return TS_OK;
}

ts_status ts_hub_cache_make_room(const ts_hub_cache *cache, size_t bytes) {
    char blobs[PATH_MAX];
    format_path(blobs, "%s/blobs/", cache->folder);
    TS_TRY(make_folders(blobs));
    struct statvfs disk;
    /* Some network file systems give no size at all. */
    if (statvfs(blobs, &disk) != 0 || disk.f_blocks == 0 || bytes <= disk.f_bavail * disk.f_frsize) {
        return TS_OK;
    }
    return TS_FAIL(TS_EXHAUSTED, "needs %.0f MB more, but the disk of %s has only %.0f MB free; %s",
                   (double)bytes / 1e6, cache->folder, (double)(disk.f_bavail * disk.f_frsize) / 1e6, ADVICE);
}

ts_status ts_hub_cache_lock(const ts_hub_cache *cache, const ts_hub_file *file, int *descriptor) {
    char path[PATH_MAX];
    format_path(path, "%s/%s.lock", cache->locks, file->etag);
    TS_TRY(make_folders(path));
    *descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (*descriptor < 0) {
        return ts_hub_cache_write_failure(path);
    }
    (void)fchmod(*descriptor, 0664); /* whatever the umask, for a group that shares the cache */
    /* Where a file system has no locks, the hash still keeps a spoilt blob out. */
    if (flock(*descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        ts_log_info("waiting for another process, which is downloading %s", file->name);
        while (flock(*descriptor, LOCK_EX) != 0 && errno == EINTR) {
        }
    }
    return TS_OK;
}

ts_status ts_hub_cache_link(const ts_hub_cache *cache, const ts_hub_file *file) {
    char link[PATH_MAX];
    ts_hub_cache_snapshot_path(cache, file->commit, file->name, link);
    TS_TRY(make_folders(link));
    char target[PATH_MAX];
    int used = 0;
    for (const char *slash = strchr(file->name, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        used += sprintf(target + used, "../");
    }
    snprintf(target + used, sizeof target - used, "../../blobs/%s", file->etag);
    unlink(link); /* it may dangle, or be a damaged copy */
    if (symlink(target, link) == 0 || errno == EEXIST) {
        return TS_OK;
    }
    /* On a file system without links, the snapshot holds the file itself. */
    bool has_no_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
    char blob[PATH_MAX];
    ts_hub_cache_blob_path(cache, file, false, blob);
    return has_no_links && rename(blob, link) == 0 ? TS_OK : ts_hub_cache_write_failure(link);
}
