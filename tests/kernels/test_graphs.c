/* Replayed work: recorded once for each key on a GPU, and still right when graphs are dropped to make room. */
#include "kernels/ops.h"
#include "tests/support/values.h"

typedef struct counter {
    float *pair; /* on the device: each step makes the first their sum */
    int steps;
    int recordings;
} counter;

static void enqueue_steps(void *context) {
    counter *work = context;
    ts_view pair = {work->pair, TS_F32, 1};
    work->recordings++;
    for (int step = 0; step < work->steps; step++) {
        ts_op_add_rows(test_device(), &(ts_add_rows_params){pair, pair, 2, 1, TS_F32});
    }
}

static counter new_counter(int steps) {
    return (counter){upload((float[]){0, 1}, 2 * sizeof(float)), steps};
}

static void replay_keys(counter *work, int keys, int times) {
    for (int i = 0; i < keys * times; i++) {
        ts_device_replay(test_device(), &(int){i % keys}, sizeof(int), enqueue_steps, work);
    }
    EXPECT_EQUAL((long long)*(float *)download(work->pair, sizeof(float)), (long long)keys * times * work->steps);
}

static void a_key_is_recorded_once(void **state) {
    (void)state;
    counter work = new_counter(3);
    replay_keys(&work, 5, 4);
    EXPECT_EQUAL(work.recordings, on_gpu() ? 5 : 5 * 4);
}

static void more_keys_than_are_kept_still_run(void **state) {
    (void)state;
    counter work = new_counter(2);
    replay_keys(&work, 300, 2);
    EXPECT_EQUAL(work.recordings, 300 * 2);
}

/* A model's cache may take all but a little of the GPU. These graphs are about as long as a step of Kimi's. */
static void graphs_that_outgrow_the_free_memory_give_way(void **state) {
    (void)state;
    enum {
        KEYS = 60,
        SPARE_BYTES = 64 << 20
    };
    if (!on_gpu()) {
        skip();
    }
    counter work = new_counter(2000);
    ts_arena_alloc(test_arena(), ts_device_free_bytes(test_device()) - SPARE_BYTES);
    EXPECT_OK(ts_device_sync(test_device()));
    long before = ts_device_describe(test_device())->graph_recordings;
    replay_keys(&work, KEYS, 2);
    long prepared = ts_device_describe(test_device())->graph_recordings - before;
    print_message("%ld graphs were prepared for %d keys; %zu bytes are free\n", prepared, KEYS,
                  ts_device_free_bytes(test_device()));
    EXPECT(prepared > KEYS, "all the graphs fitted, so none had to give way");
    EXPECT_EQUAL(work.recordings, KEYS); /* NCCL lets no rank record alone */
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(a_key_is_recorded_once),
        HARNESS_TEST(more_keys_than_are_kept_still_run),
        HARNESS_TEST(graphs_that_outgrow_the_free_memory_give_way),
    };
    return run_on_device(argc, argv, DEFAULT_KERNELS, tests, COUNT_OF(tests));
}
