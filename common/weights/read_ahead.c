#include "common/weights/read_ahead.h"

#include "common/base/buffer.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    READERS = 4,
    AHEAD_BYTES = 512 << 20, /* mapped but not yet loaded, which bounds this process's resident memory */
};

typedef struct range {
    char *pages;   /* the start of the first */
    size_t length; /* from there */
    size_t bytes;  /* that the model keeps */
    size_t lengths_before;
} range;

struct ts_read_ahead {
    ts_progress_handler *on_progress;
    void *context;
    size_t page_bytes;
    ts_buffer list; /* of ranges; fixed once the readers start */
    size_t count, total_length, total_bytes, done_bytes;

    pthread_mutex_t lock;
    pthread_cond_t advanced;
    size_t loaded, taken; /* ranges that the loader is done with, and that readers have begun */
    int reader_count;
    pthread_t readers[READERS];
};

ts_status ts_read_ahead_create(ts_progress_handler *on_progress, void *context, ts_read_ahead **out) {
    ts_read_ahead *reading = *out = calloc(1, sizeof *reading);
    if (reading == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    reading->on_progress = on_progress;
    reading->context = context;
    reading->page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    pthread_mutex_init(&reading->lock, NULL);
    pthread_cond_init(&reading->advanced, NULL);
    return TS_OK;
}

static void set_loaded(ts_read_ahead *reading, size_t loaded) {
    pthread_mutex_lock(&reading->lock);
    reading->loaded = loaded;
    reading->taken = reading->taken > loaded ? reading->taken : loaded;
    pthread_mutex_unlock(&reading->lock);
    pthread_cond_broadcast(&reading->advanced);
}

void ts_read_ahead_destroy(ts_read_ahead *reading) {
    if (reading == NULL) {
        return;
    }
    set_loaded(reading, reading->count);
    for (int i = 0; i < reading->reader_count; i++) {
        pthread_join(reading->readers[i], NULL);
    }
    pthread_cond_destroy(&reading->advanced);
    pthread_mutex_destroy(&reading->lock);
    ts_buffer_free(&reading->list);
    free(reading);
}

size_t ts_read_ahead_total_bytes(const ts_read_ahead *reading) {
    return reading->total_bytes;
}

ts_status ts_read_ahead_list(ts_read_ahead *reading, const void *start, size_t span, size_t bytes) {
    size_t skew = (uintptr_t)start % reading->page_bytes;
    range next = {.bytes = bytes, .lengths_before = reading->total_length};
    if (start != NULL) {
        next.pages = (char *)start - skew;
        next.length = span + skew;
    }
    TS_TRY(ts_buffer_append(&reading->list, &next, sizeof next));
    reading->count++;
    reading->total_length += next.length;
    reading->total_bytes += bytes;
    return TS_OK;
}

/* NULL once there is none left. */
static const range *take_range(ts_read_ahead *reading) {
    const range *ranges = reading->list.data;
    pthread_mutex_lock(&reading->lock);
    while (reading->taken < reading->count &&
           ranges[reading->taken].lengths_before - ranges[reading->loaded].lengths_before > AHEAD_BYTES) {
        pthread_cond_wait(&reading->advanced, &reading->lock);
    }
    const range *next = reading->taken < reading->count ? &ranges[reading->taken++] : NULL;
    pthread_mutex_unlock(&reading->lock);
    return next;
}

/* Both calls are only advice: whatever they leave undone, the loader's own page faults do. */
static void *read_ahead(void *argument) {
    for (const range *next; (next = take_range(argument)) != NULL;) {
        madvise(next->pages, next->length, MADV_WILLNEED);
#ifdef MADV_POPULATE_READ
        madvise(next->pages, next->length, MADV_POPULATE_READ);
#endif
    }
    return NULL;
}

void ts_read_ahead_start(ts_read_ahead *reading) {
    while (reading->reader_count < READERS &&
           pthread_create(&reading->readers[reading->reader_count], NULL, read_ahead, reading) == 0) {
        reading->reader_count++;
    }
}

void ts_read_ahead_advance(ts_read_ahead *reading) {
    if (reading->loaded == reading->count) {
        return;
    }
    const range *done = (const range *)reading->list.data + reading->loaded;
    madvise(done->pages, done->length, MADV_DONTNEED); /* unmaps the pages, which stay in the page cache */
    set_loaded(reading, reading->loaded + 1);
    reading->done_bytes += done->bytes;
    if (reading->on_progress != NULL) {
        reading->on_progress(reading->context, reading->done_bytes, reading->total_bytes);
    }
}
