/* From a step's logits to its tokens on one rank, without logits processors and with them; and the drafter's use of the
 * noise. A wrong token counts as an error of 1. */
#include "cli/bench/cases.h"
#include "cli/bench/errors.h"
#include "kernels/math/noise.h"
#include "verifier_svc/engine/sampler.h"

enum {
    MOST_ROWS = 64,
    PREFIX = 4096,
    PAGES = (PREFIX + MOST_ROWS) / TS_PAGE_TOKENS,
    SLOTS = PAGES * TS_PAGE_TOKENS,
    LIKELY_TOKENS = 64,
};

static const ts_target_config KIMI = {.vocabulary = TS_KIMI_VOCABULARY};
static const ts_logit_bias BIASES[] = {{5, -100}, {100000, 2}};
static const int ROWS[] = {8, MOST_ROWS};

typedef struct sample_case {
    const char *name;
    ts_sampling sampling;
    bool drafts;
} sample_case;

static const sample_case CASES[] = {
    {.name = "plain"},
    {"min_p", .sampling = {.min_p = 0.05F}},
    {"top_k", .sampling = {.top_k = 40}},
    {"top_p", .sampling = {.top_p = 0.9F}},
    {"penalties", .sampling = {.repetition_penalty = 1.1F, .presence_penalty = 0.5F, .frequency_penalty = 0.1F}},
    {"top_logprobs", .sampling = {.top_logprobs = TS_MAX_TOP_LOGPROBS}},
    {"all", .sampling = {.top_p = 0.9F,
                         .min_p = 0.01F,
                         .repetition_penalty = 1.1F,
                         .presence_penalty = 0.5F,
                         .frequency_penalty = 0.1F,
                         .top_k = 40,
                         .top_logprobs = TS_MAX_TOP_LOGPROBS,
                         .biases = BIASES,
                         .bias_count = TS_COUNT_OF(BIASES)}},
    {"draft_noise", .drafts = true},
};

/* One device's share of a case. The logits stay where they are between calls, as they do after the output head. */
typedef struct sampler {
    ts_device *device;
    ts_batch_builder stage;
    ts_sampling_builder processors;
    ts_sampler output;
    const int32_t *history;
    bool drafts;
} sampler;

/* A few likely tokens, over a bell of others. */
static float logit_at(int index) {
    uint64_t bits = ts_mix64(index);
    float bell = (float)((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff)) * 0x1p-14F - 6;
    return bell + (index % (TS_KIMI_VOCABULARY / LIKELY_TOKENS) == 0 ? 11.0F : 0.0F);
}

static ts_status prepare(sampler *self, ts_arena *arena, const sample_case *chosen, int rows, const float *logits) {
    int32_t pages[PAGES];
    int32_t tokens[SLOTS];
    for (int slot = 0; slot < SLOTS; slot++) {
        pages[slot / TS_PAGE_TOKENS] = slot / TS_PAGE_TOKENS;
        tokens[slot] = (int32_t)(ts_mix64(slot % 1000) % TS_KIMI_VOCABULARY);
    }
    ts_batch_builder_init(&self->stage, self->device, arena, &(ts_model_limits){.max_rows = rows, .max_sequences = 1},
                          SLOTS, SLOTS, 1);
    self->processors = ts_sampling_builder_create(&self->stage, arena, TS_KIMI_VOCABULARY);
    self->output = ts_sampler_create(self->device, arena, &KIMI, rows, TS_SINGLE_RANK);
    int32_t *history = ts_arena_alloc(arena, sizeof tokens);
    self->history = history;
    self->drafts = chosen->drafts;
    TS_TRY(ts_device_sync(self->device));

    ts_device_copy(self->device, history, tokens, sizeof tokens);
    ts_device_copy(self->device, self->output.logits.data, logits, sizeof *logits * rows * TS_KIMI_VOCABULARY);
    ts_step_item item = {.sequence = &(ts_kv_sequence){.pages = pages, .page_count = PAGES, .length = PREFIX},
                         .tokens = tokens + PREFIX,
                         .rows = rows,
                         .outputs = rows,
                         .sampling = chosen->sampling,
                         .prompt_length = PREFIX / 2};
    item.sampling.temperature = 1;
    TS_TRY(ts_batch_build(&self->stage, &item, 1));
    TS_TRY(ts_sampling_build(&self->processors, &item, 1));
    ts_op_layout(self->device, &self->stage.batch);
    return ts_device_sync(self->device);
}

static void call_sampler(void *context, int index) {
    (void)index;
    const sampler *self = context;
    if (self->drafts) {
        ts_logit_rows rows = ts_built_sampling(&self->processors, 0, self->stage.size.outputs).rows;
        ts_op_blend_noise(self->device, &(ts_blend_noise_params){.logits = self->output.logits.data, .rows = rows});
    } else if (self->processors.needs != 0) {
        ts_sampler_choose_processed(&self->output, &self->processors, self->history);
    } else {
        ts_sampler_choose(&self->output, &self->stage);
    }
}

/* A drafter's scores are checked by the tokens that are chosen from them. */
static void choose(sampler *self) {
    call_sampler(self, 0);
    if (self->drafts) {
        ts_sampler_choose(&self->output, &self->stage);
    }
}

static ts_status run_case(ts_suite *suite, ts_arena *reference_arena, const sample_case *chosen, int rows) {
    float *logits = ts_suite_host(suite, sizeof *logits * rows * TS_KIMI_VOCABULARY);
    for (int index = 0; index < rows * TS_KIMI_VOCABULARY; index++) {
        logits[index] = logit_at(index);
    }
    sampler reference = {.device = suite->reference};
    sampler timed = {.device = suite->device};
    TS_TRY(prepare(&reference, reference_arena, chosen, rows, logits));
    TS_TRY(prepare(&timed, suite->arena, chosen, rows, logits));
    choose(&reference);
    choose(&timed);
    const ts_choice *actual = ts_suite_fetch(suite, timed.output.choices, rows * sizeof *actual);
    TS_TRY(ts_device_sync(suite->reference));
    TS_TRY(ts_device_sync(suite->device));

    ts_trial trial = {.call = call_sampler, .context = &timed, .score.bytes = 4.0 * rows * TS_KIMI_VOCABULARY};
    trial.calls = ts_suite_calls(suite, 1, &trial.score);
    for (int row = 0; row < rows; row++) {
        const ts_choice *expected = &reference.output.choices[row];
        trial.error = ts_worse_error(trial.error, actual[row].token != expected->token);
        trial.error = ts_worse_error(trial.error, ts_relative_error(actual[row].logprob, expected->logprob, 1));
    }
    return ts_suite_finish(suite, &trial);
}

void ts_sample_cases(ts_suite *suite) {
    for (int size = 0; size < TS_COUNT_OF(ROWS); size++) {
        for (int i = 0; i < TS_COUNT_OF(CASES); i++) {
            if (ts_suite_begin(suite, "sample/%s/rows%d", CASES[i].name, ROWS[size])) {
                ts_arena *reference_arena = NULL;
                ts_status status = ts_arena_create(suite->reference, &reference_arena);
                status = status == TS_OK ? run_case(suite, reference_arena, &CASES[i], ROWS[size]) : status;
                ts_arena_destroy(reference_arena);
                ts_suite_end_series(suite, status);
            }
        }
    }
}
