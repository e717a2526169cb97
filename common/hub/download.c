#include "common/hub/download.h"

#include "common/base/log.h"
#include "common/base/progress.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LEAST_LOGGED_BYTES = 100000,
    MOST_CONNECTIONS = 8, /* as many as huggingface_hub opens */
};

/* What the connections share. */
typedef struct download {
    const ts_hub_file *end;
    pthread_mutex_t lock; /* of all that follows */
    const ts_hub_file *next;
    ts_progress progress;
    size_t arrived_bytes, awaited_bytes; /* of all the files */
    ts_status status;                    /* the first failure */
    char cause[TS_ERROR_MESSAGE_BYTES];
} download;

/* One thread, which takes a file at a time. */
typedef struct connection {
    download *whole;
    ts_hub_client *client;
    const ts_hub_cache *cache;
    pthread_t thread;
    /* The file in hand. */
    const ts_hub_file *file;
    char partial_path[PATH_MAX];
    int partial;
    size_t held_bytes;
} connection;

/* -1 if there is no such file. */
static off_t blob_bytes(const ts_hub_cache *cache, const ts_hub_file *file, bool partial) {
    char path[PATH_MAX];
    ts_hub_cache_blob_path(cache, file, partial, path);
    struct stat about;
    return stat(path, &about) == 0 ? about.st_size : -1;
}

static bool has_blob(const ts_hub_cache *cache, const ts_hub_file *file) {
    char path[PATH_MAX];
    ts_hub_cache_blob_path(cache, file, false, path);
    return blob_bytes(cache, file, false) == (off_t)file->bytes && ts_hub_inspect(path, file->name) == TS_HUB_WHOLE;
}

static size_t resumable_bytes(const ts_hub_cache *cache, const ts_hub_file *file) {
    off_t bytes = blob_bytes(cache, file, true);
    return bytes > 0 && (size_t)bytes <= file->bytes ? (size_t)bytes : 0;
}

/* A blob that was cut short serves as a download's start, if there is a hash to show whether that was right. */
static size_t salvageable_bytes(const ts_hub_cache *cache, const ts_hub_file *file) {
    off_t bytes = blob_bytes(cache, file, false);
    return bytes > 0 && (size_t)bytes < file->bytes && ts_hub_etag_is_hash(file->etag) ? (size_t)bytes : 0;
}

size_t ts_hub_lacking_bytes(const ts_hub_cache *cache, const ts_hub_file *files, size_t count) {
    size_t bytes = 0;
    for (const ts_hub_file *file = files; file < files + count; file++) {
        size_t resumable = resumable_bytes(cache, file);
        size_t salvageable = salvageable_bytes(cache, file);
        bytes += has_blob(cache, file) ? 0 : file->bytes - (resumable > salvageable ? resumable : salvageable);
    }
    return bytes;
}

/* Counts bytes that have arrived, and bytes that must come again. Fails once another connection has. */
static ts_status report(download *whole, size_t arrived, size_t spoilt) {
    pthread_mutex_lock(&whole->lock);
    whole->arrived_bytes += arrived;
    whole->awaited_bytes += spoilt;
    ts_progress_update(&whole->progress, whole->arrived_bytes, whole->awaited_bytes);
    bool goes_on = whole->status == TS_OK;
    pthread_mutex_unlock(&whole->lock);
    return goes_on ? TS_OK : TS_FAIL(TS_CANCELLED, "another file has failed");
}

static ts_status store(void *context, size_t offset, const char *data, size_t bytes) {
    connection *self = context;
    if (offset + bytes > self->file->bytes) {
        return TS_FAIL(TS_MISMATCH, "%s arrives with more than its %zu bytes", self->file->name, self->file->bytes);
    }
    for (size_t done = 0; done < bytes;) {
        ssize_t written = pwrite(self->partial, data + done, bytes - done, (off_t)(offset + done));
        if (written < 0) {
            return ts_hub_cache_write_failure(self->partial_path);
        }
        done += (size_t)written;
    }
    size_t gained = offset + bytes > self->held_bytes ? offset + bytes - self->held_bytes : 0;
    self->held_bytes += gained;
    return report(self->whole, gained, 0);
}

static ts_status receive_rest(connection *self) {
    const ts_hub_retries fresh = {.attempts = TS_HUB_ATTEMPTS};
    for (ts_hub_retries retries = fresh; self->held_bytes < self->file->bytes;) {
        size_t before = self->held_bytes;
        ts_status status = ts_hub_read(self->client, self->file, before, store, self);
        if (status == TS_OK && self->held_bytes < self->file->bytes) {
            status = TS_FAIL(TS_UNAVAILABLE, "%s ends after %zu of its %zu bytes", self->file->name, self->held_bytes,
                             self->file->bytes);
        }
        if (status != TS_UNAVAILABLE) {
            return status;
        }
        retries = self->held_bytes > before ? fresh : retries;
        TS_TRY(report(self->whole, 0, 0));
        TS_TRY(ts_hub_back_off(self->client, &retries));
    }
    return TS_OK;
}

static ts_status check_hash(const connection *self) {
    const ts_hub_file *file = self->file;
    ts_status status = ts_hub_etag_is_hash(file->etag) ? ts_hub_check_hash(self->partial_path, file->etag) : TS_OK;
    return status == TS_MISMATCH ? TS_FAIL(status, "%s arrived damaged: %s", file->name, ts_error_message()) : status;
}

/* Keeps the first `kept` bytes, and adds the others. */
static ts_status complete_from(connection *self, size_t kept) {
    self->held_bytes = kept;
    if (ftruncate(self->partial, (off_t)kept) != 0) {
        return ts_hub_cache_write_failure(self->partial_path);
    }
    TS_TRY(receive_rest(self));
    return check_hash(self);
}

static ts_status fill_partial(connection *self) {
    ts_status status = complete_from(self, resumable_bytes(self->cache, self->file));
    if (status == TS_MISMATCH) {
        ts_log_info("%s; downloading it again", ts_error_message());
        (void)report(self->whole, 0, self->held_bytes);
        status = complete_from(self, 0);
    }
    if (status == TS_MISMATCH) {
        unlink(self->partial_path);
    }
    TS_TRY(status);
    /* Weights are not hashed again, so they must survive a loss of power. */
    return fsync(self->partial) == 0 ? TS_OK : ts_hub_cache_write_failure(self->partial_path);
}

static ts_status make_blob(connection *self) {
    ts_hub_cache_blob_path(self->cache, self->file, true, self->partial_path);
    char path[PATH_MAX];
    ts_hub_cache_blob_path(self->cache, self->file, false, path);
    if (salvageable_bytes(self->cache, self->file) > resumable_bytes(self->cache, self->file) &&
        rename(path, self->partial_path) != 0) {
        return ts_hub_cache_write_failure(path);
    }
    self->partial = open(self->partial_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (self->partial < 0) {
        return ts_hub_cache_write_failure(self->partial_path);
    }
    ts_status status = fill_partial(self);
    close(self->partial);
    TS_TRY(status);
    return rename(self->partial_path, path) == 0 ? TS_OK : ts_hub_cache_write_failure(path);
}

/* Another process may have done any part of this while it held the lock. */
static ts_status fetch_locked(connection *self) {
    if (ts_hub_cache_inspect(self->cache, self->file->commit, self->file->name) == TS_HUB_WHOLE) {
        return TS_OK;
    }
    TS_TRY(has_blob(self->cache, self->file) ? TS_OK : make_blob(self));
    return ts_hub_cache_link(self->cache, self->file);
}

static ts_status fetch(connection *self) {
    int lock;
    TS_TRY(ts_hub_cache_lock(self->cache, self->file, &lock));
    ts_status status = fetch_locked(self);
    close(lock);
    return status;
}

/* Takes the outcome of a connection's last file, and gives it another, or NULL. */
static const ts_hub_file *next_file(download *whole, ts_status outcome) {
    pthread_mutex_lock(&whole->lock);
    if (whole->status == TS_OK && outcome != TS_OK) {
        whole->status = outcome;
        snprintf(whole->cause, sizeof whole->cause, "%s", ts_error_message());
    }
    const ts_hub_file *file = whole->status == TS_OK && whole->next < whole->end ? whole->next++ : NULL;
    pthread_mutex_unlock(&whole->lock);
    return file;
}

static void *take_files(void *context) {
    connection *self = context;
    self->file = next_file(self->whole, TS_OK);
    while (self->file != NULL) {
        self->file = next_file(self->whole, fetch(self));
    }
    return NULL;
}

static bool start_connection(const connection *first, connection *out) {
    *out = (connection){.whole = first->whole, .cache = first->cache};
    if (ts_hub_client_clone(first->client, &out->client) == TS_OK &&
        pthread_create(&out->thread, NULL, take_files, out) == 0) {
        return true;
    }
    ts_hub_client_destroy(out->client);
    return false;
}

ts_status ts_hub_download(ts_hub_client *client, const ts_hub_cache *cache, const char *label, const ts_hub_file *files,
                          size_t count) {
    download whole = {.end = files + count,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .next = files,
                      .progress = ts_progress_start_download(),
                      .awaited_bytes = ts_hub_lacking_bytes(cache, files, count)};
    TS_TRY(ts_hub_cache_make_room(cache, whole.awaited_bytes));
    if (whole.awaited_bytes >= LEAST_LOGGED_BYTES) {
        char several[32];
        snprintf(several, sizeof several, "%zu files", count);
        ts_log_info("%s: downloading %s, %.1f MB", label, count > 1 ? several : files->name,
                    (double)whole.awaited_bytes / 1e6);
    }
    /* The first is this thread's. Fewer than were wanted still fetch every file. */
    connection connections[MOST_CONNECTIONS] = {{.whole = &whole, .client = client, .cache = cache}};
    size_t started = 1;
    while (started < MOST_CONNECTIONS && started < count && start_connection(connections, &connections[started])) {
        started++;
    }
    take_files(connections);
    for (size_t i = 1; i < started; i++) {
        pthread_join(connections[i].thread, NULL);
        ts_hub_client_destroy(connections[i].client);
    }
    ts_log_erase();
    return whole.status == TS_OK ? TS_OK : TS_FAIL(whole.status, "%s", whole.cause);
}
