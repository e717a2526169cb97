#include "cli/bench/suite.h"

#include "kernels/base/arithmetic.h"
#include "kernels/profile/random.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum {
    GPU_ROTATED_BYTES = 576 << 20,
    CPU_ROTATED_BYTES = 16 << 20,
    HOST_BYTES = 128 << 20,
    HOST_ALIGNMENT = 64,
    POISON_SEED_BYTES = 4096,
};

/* Rounding to BF16 alone gives up to 0.008. */
static const double ERROR_LIMIT = 0.03;

/* Rough limits of a GPU, which decide only how many calls go into a graph. */
static const double REPLAY_SECONDS = 500e-6;
static const double CALL_SECONDS = 4e-6;
static const double BYTES_PER_SECOND = 4.5e12;
static const double OPERATIONS_PER_SECOND = 600e12;

ts_status ts_suite_start(ts_suite *suite, const ts_device_options *options) {
    TS_TRY(ts_device_create(options, &suite->device));
    TS_TRY(
        ts_device_create(&(ts_device_options){.kind = TS_DEVICE_CPU, .threads = options->threads}, &suite->reference));
    suite->host_memory = malloc(HOST_BYTES);
    if (suite->host_memory == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    return ts_arena_create(suite->device, &suite->arena);
}

void ts_suite_stop(ts_suite *suite) {
    ts_arena_destroy(suite->arena);
    ts_cublas_close(suite->cublas);
    ts_device_destroy(suite->reference);
    ts_device_destroy(suite->device);
    free(suite->host_memory);
}

/* A slash also matches the name's end, which tells "rows1/" from "rows16". */
static bool contains_any(const char *name, const char *texts) {
    char ended[TS_CASE_NAME_BYTES + 1];
    snprintf(ended, sizeof ended, "%s/", name);
    for (;;) {
        size_t bytes = strcspn(texts, ",");
        if (memmem(ended, strlen(ended), texts, bytes) != NULL) {
            return true;
        }
        if (texts[bytes] == '\0') {
            return false;
        }
        texts += bytes + 1;
    }
}

bool ts_suite_begin(ts_suite *suite, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(suite->name, sizeof suite->name, format, arguments);
    va_end(arguments);
    bool matches = suite->only == NULL || contains_any(suite->name, suite->only);
    suite->matches += matches;
    suite->host_used = 0;
    return matches && suite->arena != NULL;
}

static void enqueue_calls(void *context) {
    const ts_trial *trial = context;
    for (int index = 0; index < trial->calls; index++) {
        trial->call(trial->context, index);
    }
}

ts_status ts_suite_finish(ts_suite *suite, const ts_trial *trial) {
    if (!(trial->error <= ERROR_LIMIT)) {
        suite->failures++;
        ts_scoreboard_say(&suite->board, "%-40s FAILED its check: the error is %.3g, and the limit %.3g", suite->name,
                          trial->error, ERROR_LIMIT);
        return TS_OK;
    }
    ts_timing timing;
    TS_TRY(ts_measure_replays(suite->device, enqueue_calls, (void *)trial, &timing));
    return ts_scoreboard_add(&suite->board, suite->name, timing.median / trial->calls, trial->error, &trial->score);
}

void ts_suite_end_series(ts_suite *suite, ts_status status) {
    if (suite->arena == NULL) {
        return;
    }
    ts_arena_destroy(suite->arena);
    suite->arena = NULL;
    ts_status renewed = ts_arena_create(suite->device, &suite->arena);
    if (status != TS_OK || renewed != TS_OK) {
        suite->failures++;
        ts_scoreboard_say(&suite->board, "%-40s FAILED, and the rest of its shape is left out: %s", suite->name,
                          ts_error_message());
    }
}

ts_cublas *ts_suite_cublas(ts_suite *suite) {
    if (!suite->cublas_tried && ts_cublas_open(suite->device, &suite->cublas) != TS_OK) {
        ts_scoreboard_say(&suite->board, "The cublas/ cases are left out: %s", ts_error_message());
    }
    suite->cublas_tried = true;
    return suite->cublas;
}

static bool is_gpu(const ts_suite *suite) {
    return ts_device_describe(suite->device)->kind == TS_DEVICE_CUDA;
}

int ts_suite_copies(const ts_suite *suite, double bytes) {
    return (int)ceil((is_gpu(suite) ? GPU_ROTATED_BYTES : CPU_ROTATED_BYTES) / bytes);
}

int ts_suite_calls(const ts_suite *suite, int copies, const ts_score *score) {
    double least_seconds =
        fmax(CALL_SECONDS, fmax(score->bytes / BYTES_PER_SECOND, score->operations / OPERATIONS_PER_SECOND));
    return is_gpu(suite) ? ts_round_up((int)ceil(REPLAY_SECONDS / least_seconds), copies) : copies;
}

void *ts_suite_host(ts_suite *suite, size_t bytes) {
    if (bytes > HOST_BYTES - suite->host_used) {
        abort();
    }
    void *memory = suite->host_memory + suite->host_used;
    suite->host_used += ts_round_up((int)bytes, HOST_ALIGNMENT);
    return memory;
}

void *ts_suite_fetch(ts_suite *suite, const void *device_memory, size_t bytes) {
    void *host = ts_suite_host(suite, bytes);
    ts_device_copy(suite->device, host, device_memory, bytes);
    return host;
}

void *ts_suite_upload(ts_suite *suite, const void *host, size_t bytes) {
    void *memory = ts_arena_alloc(suite->arena, bytes);
    ts_device_copy(suite->device, memory, host, bytes);
    return memory;
}

ts_view ts_suite_random_view(ts_suite *suite, size_t rows, int width, float deviation) {
    ts_view view = ts_arena_view(suite->arena, TS_BF16, rows, width);
    uint64_t seed = ts_arena_device_bytes(suite->arena); /* different for each view of a series */
    ts_random_fill(suite->device, view, rows, width, 0, deviation * sqrtf(3), seed);
    return view;
}

/* The device doubles what the host began. */
void ts_suite_poison(ts_suite *suite, void *device_memory, size_t bytes) {
    char first[POISON_SEED_BYTES];
    memset(first, 0xff, sizeof first);
    size_t done = bytes < sizeof first ? bytes : sizeof first;
    ts_device_copy(suite->device, device_memory, first, done);
    for (; done < bytes; done *= 2) {
        ts_device_copy(suite->device, (char *)device_memory + done, device_memory,
                       done < bytes - done ? done : bytes - done);
    }
}
