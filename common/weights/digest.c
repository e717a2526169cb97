#include "common/weights/digest.h"

#include "common/base/buffer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

enum {
    HASHERS = 4,
    BLOCK_BYTES = 4 << 20,
    /* The loader finds a few tensors before it reads them, and a block's pages are unmapped once it is hashed. */
    TENSORS_BEHIND = 8,
};

typedef struct block {
    const char *data;
    size_t bytes;
    uint64_t key;  /* of its tensor's name and type, and of its place there */
    size_t tensor; /* how many were listed before its own */
} block;

struct ts_weights_digest {
    int part, parts;
    json_t *names; /* each with its tensor's number */
    int hasher_count;
    pthread_t hashers[HASHERS];

    pthread_mutex_t lock; /* It guards what follows. */
    pthread_cond_t changed;
    ts_buffer blocks;
    size_t passed, taken; /* the tensor that the loader has come to, and the blocks that have been begun */
    bool finishing;
    uint64_t sum;
};

/* Both calls to madvise only save time and resident memory. */
static uint64_t hash_block(const block *next) {
    size_t skew = (uintptr_t)next->data % (size_t)sysconf(_SC_PAGESIZE);
    char *pages = (char *)next->data - skew;
#ifdef MADV_POPULATE_READ
    madvise(pages, skew + next->bytes, MADV_POPULATE_READ);
#endif
    uint64_t hash = XXH3_64bits_withSeed(next->data, next->bytes, next->key);
    madvise(pages, skew + next->bytes, MADV_DONTNEED);
    return hash;
}

static void *hash_blocks(void *context) {
    ts_weights_digest *digest = context;
    pthread_mutex_lock(&digest->lock);
    for (;;) {
        const block *blocks = digest->blocks.data;
        bool has_one = digest->taken < digest->blocks.bytes / sizeof *blocks;
        if (has_one && (digest->finishing || blocks[digest->taken].tensor + TENSORS_BEHIND < digest->passed)) {
            block next = blocks[digest->taken++];
            pthread_mutex_unlock(&digest->lock);
            uint64_t hash = hash_block(&next);
            pthread_mutex_lock(&digest->lock);
            digest->sum += hash;
        } else if (digest->finishing) {
            break;
        } else {
            pthread_cond_wait(&digest->changed, &digest->lock);
        }
    }
    pthread_mutex_unlock(&digest->lock);
    return NULL;
}

ts_status ts_weights_digest_create(int part, int parts, ts_weights_digest **out) {
    ts_weights_digest *digest = *out = malloc(sizeof *digest);
    if (digest == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *digest = (ts_weights_digest){.part = part, .parts = parts, .names = json_object()};
    pthread_mutex_init(&digest->lock, NULL);
    pthread_cond_init(&digest->changed, NULL);
    while (digest->hasher_count < HASHERS &&
           pthread_create(&digest->hashers[digest->hasher_count], NULL, hash_blocks, digest) == 0) {
        digest->hasher_count++;
    }
    return TS_OK;
}

static ts_status list_blocks(ts_weights_digest *digest, const char *name, const ts_tensor *tensor) {
    size_t bytes = ts_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) {
        bytes *= (size_t)tensor->shape[axis];
    }
    const char *type = ts_dtype_name(tensor->dtype);
    uint64_t key = XXH3_64bits_withSeed(name, strlen(name), XXH3_64bits(type, strlen(type)));
    for (size_t at = 0; at < bytes; at += BLOCK_BYTES, key++) {
        block next = {(const char *)tensor->data + at, bytes - at < BLOCK_BYTES ? bytes - at : BLOCK_BYTES, key,
                      json_object_size(digest->names)};
        if (key % (uint64_t)digest->parts == (uint64_t)digest->part) {
            TS_TRY(ts_buffer_append(&digest->blocks, &next, sizeof next));
        }
    }
    return TS_OK;
}

ts_status ts_weights_digest_list(ts_weights_digest *digest, const char *name, const ts_tensor *tensor) {
    if (json_object_get(digest->names, name) != NULL) {
        return TS_OK;
    }
    pthread_mutex_lock(&digest->lock);
    ts_status status = list_blocks(digest, name, tensor);
    pthread_mutex_unlock(&digest->lock);
    TS_TRY(status);
    json_t *number = json_integer((json_int_t)json_object_size(digest->names));
    return json_object_set_new(digest->names, name, number) == 0 ? TS_OK : TS_FAIL(TS_EXHAUSTED, "out of host memory");
}

void ts_weights_digest_pass(ts_weights_digest *digest, const char *name) {
    size_t number = (size_t)json_integer_value(json_object_get(digest->names, name));
    pthread_mutex_lock(&digest->lock);
    digest->passed = number > digest->passed ? number : digest->passed;
    pthread_mutex_unlock(&digest->lock);
    pthread_cond_broadcast(&digest->changed);
}

static void end_hashers(ts_weights_digest *digest, bool abandon) {
    pthread_mutex_lock(&digest->lock);
    digest->finishing = true;
    digest->taken = abandon ? SIZE_MAX : digest->taken;
    pthread_mutex_unlock(&digest->lock);
    pthread_cond_broadcast(&digest->changed);
    hash_blocks(digest);
    while (digest->hasher_count > 0) {
        pthread_join(digest->hashers[--digest->hasher_count], NULL);
    }
}

uint64_t ts_weights_digest_finish(ts_weights_digest *digest) {
    end_hashers(digest, false);
    return digest->sum;
}

void ts_weights_digest_destroy(ts_weights_digest *digest) {
    if (digest == NULL) {
        return;
    }
    end_hashers(digest, true);
    pthread_cond_destroy(&digest->changed);
    pthread_mutex_destroy(&digest->lock);
    ts_buffer_free(&digest->blocks);
    json_decref(digest->names);
    free(digest);
}
