/* Sampling parameters through a whole engine: in trees, in mixed steps, on shared pages and over ranks. */
#include "tests/model/runner.h"
#include "tests/support/bundle.h"
#include "tests/support/ranks.h"
#include "verifier_svc/engine/sampler.h"

#include <math.h>
#include <string.h>

enum {
    PROMPT = 70,
    NEW = 13,
    TOP = 5,
};

static const char MODEL[] = "model_yarn_int4.kdtr";
static const ts_logit_bias BIASES[] = {{3, 9}, {50, -100}, {7, 8.5F}};

static const struct {
    float temperature;
    ts_sampling sampling;
} CASES[] = {
    {1.5F, {0}}, /* the others at this temperature must differ from it */
    {1.5F, {.top_k = 3}},
    {1.5F, {.top_p = 0.3F}},
    {1.5F, {.min_p = 0.5F}},
    {1.5F, {.biases = BIASES, .bias_count = 3}},
    {0, {.repetition_penalty = 3}},
    {0, {.presence_penalty = 2, .biases = BIASES, .bias_count = 3}},
    {0.3F, {.frequency_penalty = -2}},
    {0.9F, {.top_p = 0.9F, 0.01F, 1.2F, 0.5F, 0.3F, .top_k = 40, .biases = BIASES, .bias_count = 3}},
};

enum {
    COUNT = COUNT_OF(CASES)
};

/* All that a sequence generates. */
typedef struct text {
    int32_t tokens[NEW];
    float logprobs[NEW];
    ts_choice top[NEW][TOP];
    int length;
} text;

typedef struct writer {
    ts_kv_sequence *sequence;
    ts_sampling sampling;
    int which;
    text *out;
    bool is_masked;
} writer;

static const int32_t *prompt_tokens(void) {
    static int32_t prompt[PROMPT];
    for (int i = 0; prompt[PROMPT - 1] == 0 && i < PROMPT; i++) {
        prompt[i] = 1 + i * i % 61;
    }
    return prompt;
}

static writer writer_for(int which, ts_kv_sequence *sequence, text *out) {
    writer self = {sequence, CASES[which].sampling, which, out};
    self.sampling.top_logprobs = TOP;
    return self;
}

static ts_step_item with_sampling(const writer *self, ts_step_item item) {
    item.sampling = self->sampling;
    item.sampling.temperature = CASES[self->which].temperature;
    item.sampling.seed = 5;
    item.is_masked = self->is_masked;
    item.prompt_length = PROMPT;
    return item;
}

/* The rest of the prompt, or the last token alone. */
static ts_step_item plain_item(const writer *self) {
    int length = self->sequence->length;
    return with_sampling(
        self, length < PROMPT
                  ? (ts_step_item){self->sequence, prompt_tokens() + length, .rows = PROMPT - length, .outputs = 1}
                  : single_node(self->sequence, &self->out->tokens[self->out->length - 1]));
}

/* A stand-in for a grammar. */
static bool may_follow(int32_t last, int32_t token) {
    return (last + token) % 3 == 0;
}

/* A tree's nodes from this depth on get no mask. */
enum {
    MASKED_DEPTHS = 3
};

static void write_masks(ts_token_masks *masks, const ts_step_item *items, int count) {
    uint32_t *mask = HOST_ARRAY(uint32_t, masks->words);
    int32_t *of_output = masks->of_output;
    for (const ts_step_item *item = items; item < items + count; item++) {
        int *depths = HOST_ARRAY(int, item->rows);
        for (int row = item->parents ? 0 : item->rows - item->outputs; row < item->rows; row++, of_output++) {
            depths[row] = item->parents && row > 0 ? depths[item->parents[row]] + 1 : 0;
            for (int32_t token = 0; token < 32 * masks->words; token++) {
                ts_token_mask_set(mask, token, may_follow(item->tokens[row], token));
            }
            if (item->is_masked) {
                *of_output = depths[row] < MASKED_DEPTHS ? ts_token_masks_add(masks, mask) : TS_MASK_UNKNOWN;
            }
        }
    }
}

static void run(ts_engine *engine, const writer *writers, const ts_step_item *items, int count) {
    ts_step_result results[COUNT];
    for (int i = 0; i < count; i++) {
        must(ts_page_pool_reserve(ts_engine_pages(engine), items[i].sequence,
                                  items[i].sequence->length + items[i].rows));
    }
    ts_token_masks *masks;
    must(ts_engine_begin_step(engine, &(ts_taps){0}, items, count, &masks));
    if (masks != NULL) {
        write_masks(masks, items, count);
    }
    must(ts_engine_end_step(engine, items, count, results));
    for (int i = 0; i < count; i++) {
        text *out = writers[i].out;
        for (int step = items[i].parents ? 0 : results[i].length - 1; step < results[i].length && out->length < NEW;
             step++) {
            out->tokens[out->length] = results[i].path[step].next.token;
            out->logprobs[out->length] = results[i].path[step].next.logprob;
            if (results[i].alternatives != NULL) {
                memcpy(out->top[out->length], results[i].alternatives + step * TS_MAX_TOP_LOGPROBS, sizeof *out->top);
            }
            out->length++;
        }
    }
}

/* Plain decoding, all in the same steps. */
static void decode(ts_engine *engine, const writer *writers, int count) {
    while (writers->out->length < NEW) {
        ts_step_item items[COUNT];
        for (int i = 0; i < count; i++) {
            items[i] = plain_item(&writers[i]);
        }
        run(engine, writers, items, count);
    }
}

static text *decoded_alone(const test_engine *model) {
    text *texts = HOST_ARRAY(text, COUNT);
    for (int which = 0; which < COUNT; which++) {
        writer self = writer_for(which, new_sequence(ts_engine_pages(model->engine)), &texts[which]);
        decode(model->engine, &self, 1);
    }
    return texts;
}

static void expect_same_text(const text *actual, const text *expected) {
    expect_same_ints("tokens", actual->tokens, expected->tokens, NEW);
    expect_same_bits("logprobs", actual->logprobs, expected->logprobs, NEW);
    expect_same_ints("top tokens and logprobs", &actual->top[0][0].token, &expected->top[0][0].token, 2 * NEW * TOP);
}

static void trees_in_a_mixed_step_give_what_each_gives_plainly_and_alone(void **state) {
    (void)state;
    test_engine model = open_engine(bundle_path(MODEL), TS_F32);
    const text *expected = decoded_alone(&model);
    writer writers[COUNT];
    for (int which = 0; which < COUNT; which++) {
        writers[which] = writer_for(which, new_sequence(ts_engine_pages(model.engine)), HOST_ARRAY(text, 1));
        if (which % 3 != 1) { /* so that the first step mixes trees and prompts */
            ts_step_item prompt = plain_item(&writers[which]);
            run(model.engine, &writers[which], &prompt, 1);
        }
    }
    for (int round = 0; round < 4; round++) {
        ts_step_item items[COUNT];
        for (int which = 0; which < COUNT; which++) {
            const writer *self = &writers[which];
            int done = self->out->length;
            items[which] =
                done == 0 || done == NEW
                    ? plain_item(self)
                    : with_sampling(self, tree_around(&model, self->sequence, expected[which].tokens + done - 1, 4));
        }
        run(model.engine, writers, items, COUNT);
    }
    for (int which = 0; which < COUNT; which++) {
        name_case("case %d", which);
        expect_same_text(writers[which].out, &expected[which]);
        EXPECT_TRUE(which == 0 || memcmp(expected[which].tokens, expected->tokens, sizeof expected->tokens) != 0);
    }
}

/* The second sequence of each step has no masks. */
static void masked_trees_give_what_plain_decoding_gives_and_stop_where_masks_do(void **state) {
    (void)state;
    test_engine model = open_engine(bundle_path(MODEL), TS_F32);
    ts_page_pool *pool = ts_engine_pages(model.engine);
    const text *unmasked = decoded_alone(&model);
    for (int which = 0; which < COUNT; which += COUNT - 1) {
        writer plain = writer_for(which, new_sequence(pool), HOST_ARRAY(text, 1));
        writer both[] = {writer_for(which, new_sequence(pool), HOST_ARRAY(text, 1)),
                         writer_for(which, new_sequence(pool), HOST_ARRAY(text, 1))};
        plain.is_masked = both[0].is_masked = true;
        decode(model.engine, &plain, 1);
        const int32_t *tokens = plain.out->tokens;
        for (int i = 0; i < NEW; i++) {
            EXPECT_TRUE(may_follow(i > 0 ? tokens[i - 1] : prompt_tokens()[PROMPT - 1], tokens[i]));
        }
        for (int done = 0; done < NEW; done = both[0].out->length) {
            ts_step_item items[] = {plain_item(&both[0]), plain_item(&both[1])};
            if (done > 0) {
                int length = NEW - done < MASKED_DEPTHS + 2 ? NEW - done : MASKED_DEPTHS + 2;
                items[0] = with_sampling(&both[0], tree_around(&model, both[0].sequence, tokens + done - 1, length));
            }
            run(model.engine, both, items, 2);
            EXPECT_EQUAL(both[0].out->length, done + (done > 0 ? MASKED_DEPTHS : 1));
        }
        decode(model.engine, &both[1], 1);
        expect_same_text(both[0].out, plain.out);
        expect_same_text(both[1].out, &unmasked[which]);
    }
}

static void a_sequence_without_processors_is_the_same_beside_others(void **state) {
    (void)state;
    test_engine model = open_engine(bundle_path(MODEL), TS_F32);
    writer writers[3];
    for (int i = 0; i < 3; i++) {
        writers[i] =
            writer_for(i == 2 ? COUNT - 1 : 0, new_sequence(ts_engine_pages(model.engine)), HOST_ARRAY(text, 1));
    }
    writers[0].sampling.top_logprobs = writers[1].sampling.top_logprobs = 0;
    decode(model.engine, writers, 1);
    decode(model.engine, writers + 1, 2);
    expect_same_text(writers[1].out, writers[0].out);
}

/* With one token far ahead, greedy decoding repeats it until the penalty has used up its lead. */
static void penalties_count_the_output_and_leave_the_logits_raw(void **state) {
    (void)state;
    test_engine model = open_engine(bundle_path(MODEL), TS_F32);
    int vocabulary = model.config->vocabulary;
    const ts_logit_bias lead = {prompt_tokens()[0], 12};
    ts_sampling sampling = {.presence_penalty = 1, .frequency_penalty = 2, .biases = &lead, .bias_count = 1};
    ts_kv_sequence *sequence = new_sequence(ts_engine_pages(model.engine));
    ts_step_item item = {sequence, prompt_tokens(), .rows = PROMPT, .outputs = 1};
    int *counts = HOST_ARRAY(int, vocabulary);
    for (int i = 0; i < NEW; i++) {
        item.sampling = sampling;
        item.prompt_length = PROMPT;
        stepped *result = run_step(&model, &item, 1);
        int best = 0;
        double best_score = -INFINITY;
        for (int token = 0; token < vocabulary; token++) {
            double score =
                (double)result->logits[token] + 12 * (token == lead.token) - (counts[token] > 0) - 2 * counts[token];
            best = score > best_score ? token : best;
            best_score = fmax(best_score, score);
        }
        const int32_t *chosen = &result->path[result->length - 1].next.token;
        EXPECT_EQUAL(*chosen, best);
        counts[best]++;
        item = single_node(sequence, chosen);
    }
    EXPECT_TRUE(counts[lead.token] > 1 && counts[lead.token] < NEW);
}

static void a_shared_page_carries_its_tokens(void **state) {
    (void)state;
    enum {
        REPETITION = 5
    };
    test_engine model = open_engine(bundle_path(MODEL), TS_F32);
    ts_page_pool *pool = ts_engine_pages(model.engine);
    writer owner = writer_for(REPETITION, new_sequence(pool), HOST_ARRAY(text, 1));
    decode(model.engine, &owner, 1);

    ts_kv_sequence *spare = new_sequence(pool);
    EXPECT_OK(ts_page_pool_reserve(pool, spare, 1));
    ts_kv_sequence borrowed = {
        .pages = (int32_t[]){owner.sequence->pages[0], spare->pages[0]}, .page_count = 2, .length = TS_PAGE_TOKENS};
    writer borrower = writer_for(REPETITION, &borrowed, HOST_ARRAY(text, 1));
    decode(model.engine, &borrower, 1);
    expect_same_text(borrower.out, owner.out);
}

typedef struct team {
    const char *path;
    text together[TS_MAX_RANKS][COUNT], alone[TS_MAX_RANKS][COUNT];
} team;

static void run_rank(void *context, ts_device *device, int rank, int ranks, ts_collective *collective) {
    team *all = context;
    ts_engine_setup setup = {.limits = test_limits(TS_F32), .ranks = {rank, ranks, collective}};
    setup.limits.max_rows = COUNT * PROMPT;
    ts_engine *engine = NULL;
    must(ts_checkpoint_open(all->path, &setup.target));
    must(ts_engine_create(device, &setup, &engine));
    ts_checkpoint_close(setup.target);
    ts_kv_sequence sequences[COUNT + 1] = {0};
    writer writers[COUNT];
    for (int which = 0; which < COUNT; which++) {
        writers[which] = writer_for(which, &sequences[which], &all->together[rank][which]);
    }
    decode(engine, writers, COUNT);
    writers[0] = writer_for(COUNT - 1, &sequences[COUNT], &all->alone[rank][COUNT - 1]);
    decode(engine, writers, 1);
    for (int i = 0; i <= COUNT; i++) {
        ts_page_pool_release(ts_engine_pages(engine), &sequences[i]);
    }
    ts_engine_destroy(engine);
}

/* With seven ranks, the last two own none of a step's nine rows. */
static void ranks_agree_with_each_other_and_with_one(void **state) {
    (void)state;
    test_engine model = open_engine(bundle_path(MODEL), TS_F32);
    const text *expected = decoded_alone(&model);
    for (int ranks = 2; ranks <= 7; ranks += 5) {
        team *all = HOST_ARRAY(team, 1);
        all->path = bundle_path(MODEL);
        run_as_ranks(ranks, run_rank, all);
        for (int which = 0; which < COUNT; which++) {
            name_case("case %d on %d ranks", which, ranks);
            const text *first = &all->together[0][which];
            expect_same_ints("tokens", first->tokens, expected[which].tokens, NEW);
            expect_close("logprobs", first->logprobs, expected[which].logprobs, NEW, MODEL_TOLERANCE);
            EXPECT_EQUAL(first->top[NEW - 1][TOP - 1].token, expected[which].top[NEW - 1][TOP - 1].token);
            expect_same_text(&all->together[ranks - 1][which], first);
        }
        expect_same_text(&all->alone[0][COUNT - 1], &all->together[0][COUNT - 1]);
    }
}

/* More of Kimi's rows than two ranks take at a time. Each is flat but for one token, the only one that top_k leaves. */
enum {
    WIDE_ROWS = 67,
    WIDE_VOCABULARY = 163840,
};

typedef struct wide_results {
    ts_choice choices[WIDE_ROWS], alternatives[WIDE_ROWS][TS_MAX_TOP_LOGPROBS];
} wide_results;

static int32_t peak_of(int row) {
    return row * 2441;
}

static void choose_from_wide_rows(void *context, ts_device *device, int rank, int ranks, ts_collective *collective) {
    static const ts_target_config config = {.vocabulary = WIDE_VOCABULARY};
    static const float peak = 1;
    wide_results *out = (wide_results *)context + rank;
    ts_arena *arena = NULL;
    must(ts_arena_create(device, &arena));
    ts_batch_builder stage;
    ts_batch_builder_init(&stage, device, arena, &(ts_model_limits){.max_rows = WIDE_ROWS, .max_sequences = 1}, 0,
                          WIDE_ROWS, 1);
    ts_sampling_builder processors = ts_sampling_builder_create(&stage, arena, WIDE_VOCABULARY);
    ts_sampler output = ts_sampler_create(device, arena, &config, WIDE_ROWS, (ts_ranks){rank, ranks, collective});
    ts_range own = ts_target_tokens(&config, rank, ranks);
    for (int row = 0; row < WIDE_ROWS; row++) {
        int column = peak_of(row) - own.first;
        if (column >= 0 && column < own.count) {
            ts_device_copy(device, (float *)ts_view_from_row(output.logits, row).data + column, &peak, sizeof peak);
        }
    }
    ts_step_item item = {&(ts_kv_sequence){.pages = (int32_t[]){0, 1}, .page_count = 2}, .rows = WIDE_ROWS,
                         .outputs = WIDE_ROWS, .sampling = {.temperature = 1, .top_k = 1, .top_logprobs = 1}};
    must(ts_batch_build(&stage, &item, 1));
    must(ts_sampling_build(&processors, &item, 1));
    ts_op_layout(device, &stage.batch);
    ts_sampler_choose_processed(&output, &processors, NULL);
    ts_device_copy(device, out->choices, output.choices, sizeof out->choices);
    ts_device_copy(device, out->alternatives, output.alternatives, sizeof out->alternatives);
    must(ts_device_sync(device));
    ts_arena_destroy(arena);
}

static void many_wide_rows_are_taken_in_turns(void **state) {
    (void)state;
    wide_results *results = HOST_ARRAY(wide_results, 3);
    run_as_ranks(2, choose_from_wide_rows, results);
    choose_from_wide_rows(&results[2], test_device(), 0, 1, NULL);
    for (int i = 0; i < 3 * WIDE_ROWS; i++) {
        const wide_results *one = &results[i / WIDE_ROWS];
        int row = i % WIDE_ROWS;
        EXPECT_EQUAL(one->choices[row].token, peak_of(row));
        EXPECT_EQUAL(one->alternatives[row][0].token, peak_of(row));
        expect_close("logprob", &one->choices[row].logprob, &(float){1 - logf(WIDE_VOCABULARY)}, 1, MODEL_TOLERANCE);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(trees_in_a_mixed_step_give_what_each_gives_plainly_and_alone),
        HARNESS_TEST(masked_trees_give_what_plain_decoding_gives_and_stop_where_masks_do),
        HARNESS_TEST(a_sequence_without_processors_is_the_same_beside_others),
        HARNESS_TEST(penalties_count_the_output_and_leave_the_logits_raw),
        HARNESS_TEST(a_shared_page_carries_its_tokens),
        HARNESS_TEST(ranks_agree_with_each_other_and_with_one),
        HARNESS_TEST(many_wide_rows_are_taken_in_turns),
    };
    return run_on_device(argc, argv, DEFAULT_KERNELS, tests, COUNT_OF(tests));
}
