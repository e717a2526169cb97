/* A target split over ranks gives the golden tokens. Each rank is a thread with a CPU device of its own. */
#include "tests/model/runner.h"
#include "tests/support/bundle.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MAX_RANKS = 3
};

typedef struct team {
    const char *path;
    const int32_t *prompt;
    int ranks, prompt_tokens, new_tokens, vocabulary;
    pthread_barrier_t barrier;
    float *parts[MAX_RANKS]; /* each rank's values, during a sum */
} team;

typedef struct member {
    team *team;
    int rank;
    pthread_t thread;
    int32_t *tokens; /* [new_tokens] */
    float *logits;   /* [new_tokens, vocabulary] */
} member;

/* cmocka cannot fail a test from another thread, and the other ranks would wait for this one forever. */
static void must(ts_status status) {
    if (status != TS_OK) {
        fprintf(stderr, "a rank failed: %s\n", ts_error_message());
        _Exit(EXIT_FAILURE);
    }
}

static void sum_in_rank_order(void *context, ts_device *device, float *values, size_t count) {
    const member *self = context;
    team *all = self->team;
    must(ts_device_sync(device));
    all->parts[self->rank] = values;
    pthread_barrier_wait(&all->barrier);
    for (size_t i = self->rank; i < count; i += all->ranks) {
        float sum = all->parts[0][i];
        for (int rank = 1; rank < all->ranks; rank++) {
            sum += all->parts[rank][i];
        }
        for (int rank = 0; rank < all->ranks; rank++) {
            all->parts[rank][i] = sum;
        }
    }
    pthread_barrier_wait(&all->barrier);
}

static void decode(member *self, ts_engine *engine) {
    const team *all = self->team;
    ts_kv_sequence sequence = {0};
    must(ts_page_pool_reserve(ts_engine_pages(engine), &sequence, all->prompt_tokens + all->new_tokens));
    ts_step_item item = {&sequence, all->prompt, .rows = all->prompt_tokens, .outputs = 1};
    for (int i = 0; i < all->new_tokens; i++) {
        ts_step_result result;
        must(ts_engine_step(engine, &(ts_taps){0}, &item, 1, &result));
        must(ts_engine_read_logits(engine, 0, self->logits + i * all->vocabulary));
        self->tokens[i] = result.path[result.length - 1].next.token;
        item = single_node(&sequence, &self->tokens[i]);
    }
    ts_page_pool_release(ts_engine_pages(engine), &sequence);
}

static void *run_rank(void *argument) {
    member *self = argument;
    ts_model_limits limits = test_limits(TS_F32);
    ts_ranks ranks = {self->rank, self->team->ranks, sum_in_rank_order, self};
    ts_device *device = NULL;
    ts_checkpoint *checkpoint = NULL;
    ts_engine *engine = NULL;
    must(ts_device_create(&(ts_device_options){.kind = TS_DEVICE_CPU, .threads = 1}, &device));
    must(ts_checkpoint_open(self->team->path, &checkpoint));
    must(ts_engine_create(device, checkpoint, &limits, ranks, &engine));
    ts_checkpoint_close(checkpoint);
    decode(self, engine);
    ts_engine_destroy(engine);
    ts_device_destroy(device);
    return NULL;
}

static void check_split(const char *name, int ranks) {
    name_case("%s on %d ranks", name, ranks);
    bundle source = open_bundle(name);
    ts_kdtr_array golden = field(&source, "golden_logits");
    team all = {
        .path = bundle_path(name),
        .prompt = int_field(&source, "prompt"),
        .ranks = ranks,
        .prompt_tokens = (int)field(&source, "prompt").count,
        .new_tokens = (int)golden.shape[0],
        .vocabulary = (int)golden.shape[1],
    };
    EXPECT_EQUAL(pthread_barrier_init(&all.barrier, NULL, ranks), 0);
    member members[MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        members[rank] = (member){&all, rank, .tokens = HOST_ARRAY(int32_t, all.new_tokens),
                                 .logits = HOST_ARRAY(float, golden.count)};
        EXPECT_EQUAL(pthread_create(&members[rank].thread, NULL, run_rank, &members[rank]), 0);
    }
    for (int rank = 0; rank < ranks; rank++) {
        pthread_join(members[rank].thread, NULL);
    }
    pthread_barrier_destroy(&all.barrier);
    for (int rank = 0; rank < ranks; rank++) {
        expect_same_ints("tokens", members[rank].tokens, int_field(&source, "golden_tokens"), all.new_tokens);
        expect_close("logits", members[rank].logits, golden.data, golden.count, MODEL_TOLERANCE);
        expect_same_bits("logits against rank 0's", members[rank].logits, members[0].logits, golden.count);
    }
}

static void two_and_three_ranks_give_the_golden_tokens(void **state) {
    (void)state;
    for (int ranks = 2; ranks <= MAX_RANKS; ranks++) {
        check_split("model_yarn_int4.kdtr", ranks);
        check_split("model_neox_groups.kdtr", ranks);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {HARNESS_TEST(two_and_three_ranks_give_the_golden_tokens)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
