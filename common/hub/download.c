#include "common/hub/download.h"

#include "common/base/log.h"
#include "common/base/progress.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
    LEAST_LOGGED_BYTES = 100000,
    HASH_BLOCK_BYTES = 1 << 16,
};

typedef struct download {
    ts_hub_client *client;
    const ts_hub_cache *cache;
    ts_progress progress;
    size_t arrived_bytes, awaited_bytes; /* of all the files */
    /* The file in hand. */
    const ts_hub_file *file;
    char partial_path[PATH_MAX];
    int partial;
    size_t held_bytes;
} download;

/* -1 if there is no such file. */
static off_t blob_bytes(const ts_hub_cache *cache, const ts_hub_file *file, bool partial) {
    char path[PATH_MAX];
    ts_hub_cache_blob_path(cache, file, partial, path);
    struct stat about;
    return stat(path, &about) == 0 ? about.st_size : -1;
}

static bool has_blob(const ts_hub_cache *cache, const ts_hub_file *file) {
    return blob_bytes(cache, file, false) == (off_t)file->bytes;
}

static size_t resumable_bytes(const ts_hub_cache *cache, const ts_hub_file *file) {
    off_t bytes = blob_bytes(cache, file, true);
    return bytes > 0 && (size_t)bytes <= file->bytes ? (size_t)bytes : 0;
}

static ts_status store(void *context, size_t offset, const char *data, size_t bytes) {
    download *self = context;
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
    if (offset + bytes > self->held_bytes) {
        self->arrived_bytes += offset + bytes - self->held_bytes;
        self->held_bytes = offset + bytes;
    }
    ts_progress_update(&self->progress, self->arrived_bytes, self->awaited_bytes);
    return TS_OK;
}

static ts_status receive_rest(download *self) {
    for (int failures = 0; self->held_bytes < self->file->bytes;) {
        size_t before = self->held_bytes;
        ts_status status = ts_hub_read(self->client, self->file, before, store, self);
        if (status == TS_OK && self->held_bytes < self->file->bytes) {
            status = TS_FAIL(TS_UNAVAILABLE, "%s ends after %zu of its %zu bytes", self->file->name, self->held_bytes,
                             self->file->bytes);
        }
        failures = self->held_bytes > before ? 1 : failures + 1;
        if (status != TS_UNAVAILABLE || failures == TS_HUB_ATTEMPTS) {
            return status;
        }
        ts_hub_back_off(self->client, failures);
    }
    return TS_OK;
}

static bool hash_partial(const download *self, EVP_MD_CTX *hash, bool as_git, unsigned char digest[EVP_MAX_MD_SIZE]) {
    char block[HASH_BLOCK_BYTES];
    bool sound = hash != NULL && EVP_DigestInit_ex(hash, as_git ? EVP_sha1() : EVP_sha256(), NULL) == 1;
    if (sound && as_git) {
        sound = EVP_DigestUpdate(hash, block, (size_t)sprintf(block, "blob %zu", self->file->bytes) + 1) == 1;
    }
    for (size_t offset = 0; sound && offset < self->file->bytes;) {
        ssize_t bytes = pread(self->partial, block, sizeof block, (off_t)offset);
        sound = bytes > 0 && EVP_DigestUpdate(hash, block, (size_t)bytes) == 1;
        offset += (size_t)bytes;
    }
    return sound && EVP_DigestFinal_ex(hash, digest, NULL) == 1;
}

/* A large file's ETag is its SHA-256, and a small one's is its id in Git. A mirror's may be neither. */
static ts_status check_hash(const download *self) {
    const char *etag = self->file->etag;
    size_t digits = strspn(etag, "0123456789abcdef");
    if (etag[digits] != '\0' || (digits != SHA1_DIGITS && digits != SHA256_DIGITS)) {
        return TS_OK;
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool hashed = hash_partial(self, hash, digits == SHA1_DIGITS, digest);
    EVP_MD_CTX_free(hash);
    if (!hashed) {
        return TS_FAIL(TS_INTERNAL, "%s: cannot be read back and hashed", self->partial_path);
    }
    char found[SHA256_DIGITS + 1];
    for (size_t i = 0; i < digits / 2; i++) {
        snprintf(found + 2 * i, 3, "%02x", digest[i]);
    }
    if (strcmp(found, etag) != 0) {
        return TS_FAIL(TS_MISMATCH, "%s arrived damaged: its hash is %s, not %s", self->file->name, found, etag);
    }
    return TS_OK;
}

/* Keeps the first `kept` bytes, and adds the others. */
static ts_status complete_from(download *self, size_t kept) {
    self->held_bytes = kept;
    if (ftruncate(self->partial, (off_t)kept) != 0) {
        return ts_hub_cache_write_failure(self->partial_path);
    }
    TS_TRY(receive_rest(self));
    return check_hash(self);
}

static ts_status fill_partial(download *self) {
    ts_status status = complete_from(self, resumable_bytes(self->cache, self->file));
    if (status == TS_MISMATCH) {
        ts_log_info("%s; downloading it again", ts_error_message());
        self->awaited_bytes += self->held_bytes;
        status = complete_from(self, 0);
    }
    if (status == TS_MISMATCH) {
        unlink(self->partial_path);
    }
    TS_TRY(status);
    /* A blob is trusted ever after, so it must survive a loss of power. */
    return fsync(self->partial) == 0 ? TS_OK : ts_hub_cache_write_failure(self->partial_path);
}

static ts_status make_blob(download *self) {
    ts_hub_cache_blob_path(self->cache, self->file, true, self->partial_path);
    self->partial = open(self->partial_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (self->partial < 0) {
        return ts_hub_cache_write_failure(self->partial_path);
    }
    ts_status status = fill_partial(self);
    close(self->partial);
    TS_TRY(status);
    char path[PATH_MAX];
    ts_hub_cache_blob_path(self->cache, self->file, false, path);
    return rename(self->partial_path, path) == 0 ? TS_OK : ts_hub_cache_write_failure(path);
}

/* Another process may have done any part of this while it held the lock. */
static ts_status fetch_locked(download *self) {
    if (ts_hub_cache_has(self->cache, self->file->commit, self->file->name)) {
        return TS_OK;
    }
    TS_TRY(has_blob(self->cache, self->file) ? TS_OK : make_blob(self));
    return ts_hub_cache_link(self->cache, self->file);
}

ts_status ts_hub_download(ts_hub_client *client, const ts_hub_cache *cache, const char *label, const ts_hub_file *files,
                          size_t count) {
    download self = {.client = client, .cache = cache, .progress = ts_progress_start_download()};
    for (const ts_hub_file *file = files; file < files + count; file++) {
        self.awaited_bytes += has_blob(cache, file) ? 0 : file->bytes - resumable_bytes(cache, file);
    }
    ts_status status = ts_hub_cache_make_room(cache, self.awaited_bytes);
    if (status == TS_OK && self.awaited_bytes >= LEAST_LOGGED_BYTES) {
        char several[32];
        snprintf(several, sizeof several, "%zu files", count);
        ts_log_info("%s: downloading %s, %.1f MB", label, count > 1 ? several : files->name,
                    (double)self.awaited_bytes / 1e6);
    }
    for (self.file = files; status == TS_OK && self.file < files + count; self.file++) {
        int lock;
        TS_TRY(ts_hub_cache_lock(cache, self.file, &lock));
        status = fetch_locked(&self);
        close(lock);
    }
    ts_log_erase();
    return status;
}
