/* The running test's device, guarded memory and failure messages. */
#include "tests/support/harness.h"

#include "tests/support/values.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    GUARD_BYTES = 256
};

typedef struct deferred {
    void (*release)(void *);
    void *object;
    struct deferred *next;
} deferred;

/* Device memory: a guard, `bytes` for the test, and another guard. */
typedef struct guarded_block {
    uint8_t *start;
    size_t bytes;
    struct guarded_block *next;
} guarded_block;

static struct {
    ts_device_options options;
    ts_device *device;
    ts_arena *arena; /* created when first needed */
    deferred *deferred;
    guarded_block *blocks;
    char case_name[256];
} rig;

/* ---- Failures ---- */

void name_case(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(rig.case_name, sizeof rig.case_name, format, arguments);
    va_end(arguments);
}

void fail_case(const char *file, int line, const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    print_error("%s%s%s\n", rig.case_name, rig.case_name[0] ? ": " : "", message);
    _fail(file, line);
    abort(); /* cmocka has jumped out of the test, but does not declare that it will */
}

void expect_equal(const char *file, int line, const char *what, long long actual, long long expected) {
    if (actual != expected) {
        fail_case(file, line, "%s is %lld, not %lld", what, actual, expected);
    }
}

void expect_kernels_since(const ts_device_info *before, bool tensor_core_shape) {
    const ts_device_info *now = ts_device_describe(rig.device);
    long tuned = now->tuned_calls - before->tuned_calls;
    long general = now->general_calls - before->general_calls;
    if (on_gpu() && (rig.options.portable || tensor_core_shape)) {
        EXPECT(rig.options.portable ? general > 0 && tuned == 0 : tuned > 0 && general == 0,
               "the wrong kernels ran: %ld tuned and %ld general calls", tuned, general);
    }
}

/* ---- Memory ---- */

void defer(void (*release)(void *), void *object) {
    deferred *entry = malloc(sizeof *entry);
    EXPECT(entry, "out of memory");
    *entry = (deferred){release, object, rig.deferred};
    rig.deferred = entry;
}

void *host_alloc(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    EXPECT(memory, "out of memory");
    defer(free, memory);
    return memory;
}

void *host_poisoned(size_t bytes) {
    uint16_t *memory = HOST_ARRAY(uint16_t, bytes / 2 + 1);
    for (size_t i = 0; i <= bytes / 2; i++) {
        memory[i] = POISON;
    }
    return memory;
}

char *format_text(const char *format, ...) {
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    EXPECT(length >= 0, "out of memory");
    defer(free, text);
    return text;
}

void *device_zeroed(size_t bytes) {
    uint8_t *start = ts_arena_alloc(test_arena(), GUARD_BYTES + bytes + GUARD_BYTES);
    EXPECT(start, "no device memory for %zu bytes", bytes);
    const void *guard = host_poisoned(GUARD_BYTES);
    ts_device_copy(rig.device, start, guard, GUARD_BYTES);
    ts_device_copy(rig.device, start + GUARD_BYTES + bytes, guard, GUARD_BYTES);
    guarded_block *block = HOST_ARRAY(guarded_block, 1);
    *block = (guarded_block){start, bytes, rig.blocks};
    rig.blocks = block;
    return start + GUARD_BYTES;
}

void *upload(const void *host, size_t bytes) {
    void *memory = device_zeroed(bytes);
    ts_device_copy(rig.device, memory, host, bytes);
    return memory;
}

void *device_poisoned(size_t bytes) {
    return upload(host_poisoned(bytes), bytes);
}

void *download(const void *device_memory, size_t bytes) {
    void *host = host_alloc(bytes, 1);
    ts_device_copy(rig.device, host, device_memory, bytes);
    EXPECT_OK(ts_device_sync(rig.device));
    return host;
}

static void check_guards(void) {
    const void *guard = host_poisoned(GUARD_BYTES);
    for (const guarded_block *block = rig.blocks; block; block = block->next) {
        const void *before = download(block->start, GUARD_BYTES);
        const void *after = download(block->start + GUARD_BYTES + block->bytes, GUARD_BYTES);
        EXPECT(memcmp(before, guard, GUARD_BYTES) == 0, "a write went before a block of %zu bytes", block->bytes);
        EXPECT(memcmp(after, guard, GUARD_BYTES) == 0, "a write went past a block of %zu bytes", block->bytes);
    }
}

static void release_memory(void) {
    if (rig.device) {
        (void)ts_device_sync(rig.device); /* a failed test may have left work queued, or a fault */
    }
    while (rig.deferred) {
        deferred entry = *rig.deferred;
        free(rig.deferred);
        rig.deferred = entry.next;
        entry.release(entry.object);
    }
    ts_arena_destroy(rig.arena);
    rig.arena = NULL;
    rig.blocks = NULL;
}

void end_case(void) {
    if (rig.device) {
        EXPECT_OK(ts_device_sync(rig.device));
    }
    check_guards();
    release_memory();
}

/* ---- Running ---- */

int harness_teardown(void **state) {
    (void)state;
    end_case();
    rig.case_name[0] = '\0';
    restart_random();
    return 0;
}

ts_device *test_device(void) {
    return rig.device;
}

ts_arena *test_arena(void) {
    if (!rig.arena) {
        EXPECT_OK(ts_arena_create(rig.device, &rig.arena));
    }
    return rig.arena;
}

bool on_gpu(void) {
    return rig.options.kind == TS_DEVICE_CUDA;
}

bool on_portable_kernels(void) {
    return rig.options.portable;
}

/* A teardown that finds a fault jumps out before it frees anything, and the next test must not inherit the fault. */
static int start_clean(void **state) {
    (void)state;
    release_memory();
    return 0;
}

static int run_group(const struct CMUnitTest *tests, int count) {
    struct CMUnitTest *group = calloc(count, sizeof *group);
    if (!group) {
        return count;
    }
    for (int i = 0; i < count; i++) {
        group[i] = tests[i];
        group[i].setup_func = start_clean;
    }
    const char *name = rig.options.portable       ? "portable kernels"
                       : rig.options.sm120_limits ? "kernels within sm_120's limits"
                                                  : "default kernels";
    print_message("%s, %s\n", ts_device_describe(rig.device)->name, name);
    int failures = _cmocka_run_group_tests(name, group, count, NULL, NULL);
    release_memory();
    free(group);
    return failures;
}

int run_on_device(int argc, char **argv, kernel_sets sets, const struct CMUnitTest *tests, int count) {
    if (argc < 2 || (strcmp(argv[1], "cpu") != 0 && strcmp(argv[1], "cuda") != 0)) {
        fprintf(stderr, "usage: %s cpu|cuda\n", argv[0]);
        return EXIT_FAILURE;
    }
    ts_device_kind kind = strcmp(argv[1], "cpu") == 0 ? TS_DEVICE_CPU : TS_DEVICE_CUDA;
    int failures = 0;
    bool has_hopper_paths = false;
    for (int set = 0; set < (sets == ONE_RUN ? 1 : 3); set++) {
        rig.options = (ts_device_options){.kind = kind, .sm120_limits = set == 1, .portable = set == 2};
        if ((rig.options.sm120_limits && !has_hopper_paths) || (rig.options.portable && sets == DEFAULT_KERNELS)) {
            continue;
        }
        ts_status status = ts_device_create(&rig.options, &rig.device);
        if (status != TS_OK) {
            fprintf(stderr, "%s\n", ts_error_message());
            return status == TS_UNAVAILABLE && set == 0 ? EXIT_SKIPPED : EXIT_FAILURE;
        }
        has_hopper_paths = ts_device_describe(rig.device)->hopper_paths;
        failures += run_group(tests, count);
        ts_device_destroy(rig.device);
        rig.device = NULL;
    }
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}
