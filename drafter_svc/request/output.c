#include "drafter_svc/request/output.h"

#include "common/base/buffer.h"
#include "common/rpc/messages/request_check.h"
#include "common/text/commit.h"
#include "drafter_svc/metrics.h"
#include "kernels/base/clock.h"

#include <stdlib.h>

struct ts_request_output {
    ts_commit *commit;
    uint32_t prompt_tokens;
    bool scores_prompt, is_prompt_only;
    bool has_prompt, has_drained; /* The prompt's pass has ended; the first message has been given. */
    ts_buffer prompt_logprobs, prompt_top_tokens, prompt_top_logprobs; /* as in a response */
    int drained_tokens;
    size_t top_count;
    ts_buffer top_tokens, top_logprobs; /* int32_t and float: [tokens not yet drained, top_count] */
    ts_buffer accept_lengths;           /* uint32_t, one a round */
    double arrival_time, first_token_time, last_token_time;
    ts_device_seconds waited_at_first_token, waited_at_last_token;
};

static ts_status create_commit(const ts_text_model *model, const ts_generate_request *input, int max_tokens,
                               ts_commit **out) {
    TS_TRY(ts_tokens_check("stop_token_ids", input->stop_token_ids, input->stop_token_count, model->vocabulary));
    /* ts_commit_create refuses a count beyond these before it reads any. */
    const char *stops[TS_MAX_STOP_STRINGS];
    size_t stop_bytes[TS_MAX_STOP_STRINGS];
    for (size_t i = 0; i < input->stop_count && i < TS_MAX_STOP_STRINGS; i++) {
        stops[i] = input->stops[i].data;
        stop_bytes[i] = input->stops[i].bytes;
    }
    ts_commit_rules rules = {.tokenizer = model->tokenizer,
                             .max_tokens = max_tokens,
                             .min_tokens = input->min_tokens < INT32_MAX ? (int)input->min_tokens : INT32_MAX,
                             .end_tokens = model->end_tokens,
                             .end_token_count = (size_t)model->end_token_count,
                             .ignore_end_tokens = input->ignore_end_tokens,
                             .stop_tokens = input->stop_token_ids,
                             .stop_token_count = input->stop_token_count,
                             .stop_strings = stops,
                             .stop_string_bytes = stop_bytes,
                             .stop_string_count = input->stop_count,
                             .is_chat = input->is_chat,
                             .in_reasoning = input->in_reasoning};
    return ts_commit_create(&rules, out);
}

ts_status ts_request_output_create(const ts_text_model *model, const ts_generate_request *input, int max_tokens,
                                   double arrival_time, ts_request_output **out) {
    ts_commit *commit;
    TS_TRY(create_commit(model, input, max_tokens, &commit));
    *out = malloc(sizeof **out);
    if (*out == NULL) {
        ts_commit_destroy(commit);
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a request");
    }
    **out = (ts_request_output){.commit = commit,
                                .prompt_tokens = (uint32_t)input->token_count,
                                .scores_prompt = input->prompt_logprobs,
                                .is_prompt_only = input->prompt_only,
                                .top_count = input->sampling.top_logprobs,
                                .arrival_time = arrival_time};
    return TS_OK;
}

void ts_request_output_destroy(ts_request_output *output) {
    if (output != NULL) {
        ts_commit_destroy(output->commit);
        ts_buffer_free(&output->top_tokens);
        ts_buffer_free(&output->top_logprobs);
        ts_buffer_free(&output->accept_lengths);
        ts_buffer_free(&output->prompt_logprobs);
        ts_buffer_free(&output->prompt_top_tokens);
        ts_buffer_free(&output->prompt_top_logprobs);
        free(output);
    }
}

int ts_request_output_count(const ts_request_output *output) {
    return ts_commit_token_count(output->commit);
}

bool ts_request_output_is_complete(const ts_request_output *output) {
    return output->is_prompt_only ? output->has_prompt : ts_commit_finish(output->commit) != TS_FINISH_NONE;
}

size_t ts_request_output_final_tokens(const ts_request_output *output, const int32_t **ids) {
    return ts_commit_final_tokens(output->commit, ids);
}

bool ts_request_output_wants_scores(const ts_request_output *output) {
    return output->scores_prompt && !output->has_prompt;
}

static ts_status keep_choices(const ts_choice *choices, size_t count, ts_buffer *tokens, ts_buffer *logprobs) {
    for (size_t i = 0; i < count; i++) {
        TS_TRY(ts_buffer_append(tokens, &choices[i].token, sizeof(int32_t)));
        TS_TRY(ts_buffer_append(logprobs, &choices[i].logprob, sizeof(float)));
    }
    return TS_OK;
}

ts_status ts_request_output_score(ts_request_output *output, size_t first, const ts_choice *scores, size_t count) {
    output->prompt_logprobs.bytes = first * sizeof(float);
    output->prompt_top_tokens.bytes = first * output->top_count * sizeof(int32_t);
    output->prompt_top_logprobs.bytes = first * output->top_count * sizeof(float);
    for (size_t position = 0; position < count; position++) {
        const ts_choice *row = scores + position * (1 + output->top_count);
        TS_TRY(ts_buffer_append(&output->prompt_logprobs, &row->logprob, sizeof(float)));
        TS_TRY(keep_choices(row + 1, output->top_count, &output->prompt_top_tokens, &output->prompt_top_logprobs));
    }
    return TS_OK;
}

ts_status ts_request_output_push(ts_request_output *output, const ts_path *path, ts_device_seconds waited) {
    int before = ts_request_output_count(output);
    output->has_prompt = true;
    for (int i = 0; i < path->length && !output->is_prompt_only; i++) {
        TS_TRY(ts_commit_push(output->commit, path->tokens[i], path->logprobs[i]));
    }
    int added = ts_request_output_count(output) - before;
    TS_TRY(keep_choices(path->alternatives, added * output->top_count, &output->top_tokens, &output->top_logprobs));
    const ts_drafter_metrics *metrics = ts_metrics();
    ts_metric_add(metrics->generation_tokens, added);
    double now = ts_clock_seconds();
    if (before == 0) {
        output->first_token_time = now;
        output->waited_at_first_token = waited;
        ts_metric_observe(metrics->first_token_seconds, now - output->arrival_time, 1);
    } else {
        ts_metric_observe(metrics->between_seconds, now - output->last_token_time, 1);
        TS_TRY(ts_buffer_append(&output->accept_lengths, &(uint32_t){(uint32_t)added}, sizeof(uint32_t)));
    }
    output->last_token_time = now;
    output->waited_at_last_token = waited;
    return TS_OK;
}

ts_generate_finish ts_request_output_finish(const ts_request_output *output) {
    ts_device_seconds first = output->waited_at_first_token;
    ts_device_seconds last = output->waited_at_last_token;
    return (ts_generate_finish){.stopped = ts_commit_finish(output->commit) == TS_FINISH_STOP,
                                .stop_string = (uint32_t)(ts_commit_stop_string(output->commit) + 1),
                                .prompt_tokens = output->prompt_tokens,
                                .completion_tokens = (uint32_t)ts_request_output_count(output),
                                .accept_lengths = output->accept_lengths.data,
                                .rounds = output->accept_lengths.bytes / sizeof(uint32_t),
                                .prefill_seconds = output->first_token_time - output->arrival_time,
                                .decode_seconds = output->last_token_time - output->first_token_time,
                                .drafter_device_seconds = last.drafter - first.drafter,
                                .verifier_device_seconds = last.verifier - first.verifier};
}

bool ts_request_output_drain(ts_request_output *output, ts_generate_response *out) {
    bool is_first = output->has_prompt && !output->has_drained;
    if (!is_first && ts_request_output_count(output) == output->drained_tokens) {
        return false;
    }
    ts_commit_chunk chunk = ts_commit_drain(output->commit);
    *out = (ts_generate_response){.prompt_count = is_first ? output->prompt_tokens : 0,
                                  .token_ids = chunk.tokens,
                                  .logprobs = chunk.logprobs,
                                  .token_count = chunk.token_count,
                                  .text = {chunk.text, chunk.text_bytes},
                                  .finished = ts_request_output_is_complete(output),
                                  .finish = ts_request_output_finish(output),
                                  .top_token_ids = output->top_tokens.data,
                                  .top_logprobs = output->top_logprobs.data,
                                  .top_count = output->top_count,
                                  .prompt_logprob_count = is_first ? output->prompt_logprobs.bytes / sizeof(float) : 0,
                                  .prompt_logprobs = output->prompt_logprobs.data,
                                  .prompt_top_token_ids = output->prompt_top_tokens.data,
                                  .prompt_top_logprobs = output->prompt_top_logprobs.data};
    output->has_drained = true;
    output->drained_tokens += (int)chunk.token_count;
    output->top_tokens.bytes = output->top_logprobs.bytes = 0;
    return true;
}

void ts_request_output_count_success(const ts_request_output *output) {
    const ts_drafter_metrics *metrics = ts_metrics();
    ts_generate_finish finish = ts_request_output_finish(output);
    ts_metric_observe(metrics->request_seconds, finish.prefill_seconds + finish.decode_seconds, 1);
    if (finish.completion_tokens > 1) {
        ts_metric_observe(metrics->per_token_seconds, finish.decode_seconds / (finish.completion_tokens - 1), 1);
    }
    ts_metric_add(finish.stopped ? metrics->stopped : metrics->at_length, 1);
}
