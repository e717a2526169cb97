#include "drafter_svc/api/http/response.h"

#include <stdlib.h>
#include <time.h>

ts_status ts_http_response_create(const ts_tokenizer *tokenizer, const ts_http_request *request, uint64_t id,
                                  ts_http_response **out) {
    int count = ts_http_request_choices(request);
    ts_http_response *response = *out = calloc(1, sizeof *response + count * sizeof *response->choices);
    if (response == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    *response = (ts_http_response){
        .tokenizer = tokenizer, .request = request, .id = id, .created = time(NULL), .choice_count = count};
    for (int i = 0; i < count; i++) {
        ts_http_choice *choice = &response->choices[i];
        choice->index = i;
        if (request->generate.is_chat) {
            TS_TRY(ts_reply_create(tokenizer, request->generate.in_reasoning, &request->offer, id + (uint64_t)i,
                                   &choice->reply));
        } else if (request->form.has_logprobs) {
            TS_TRY(ts_commit_create_decoder(tokenizer, &choice->decoder));
        }
    }
    return TS_OK;
}

void ts_http_response_destroy(ts_http_response *response) {
    for (int i = 0; response != NULL && i < response->choice_count; i++) {
        ts_output_delta_free(&response->choices[i].delta);
        ts_reply_destroy(response->choices[i].reply);
        ts_commit_destroy(response->choices[i].decoder);
    }
    free(response);
}

ts_status ts_http_choice_take(ts_http_choice *choice, ts_output_delta delta) {
    ts_output_delta_free(&choice->delta);
    choice->delta = delta;
    ts_commit_chunk chunk = {.tokens = delta.tokens.data,
                             .token_count = ts_output_delta_count(&delta),
                             .text = delta.text.data,
                             .text_bytes = delta.text.bytes};
    return choice->reply != NULL ? ts_reply_push(choice->reply, &chunk, delta.last) : TS_OK;
}

ts_http_usage ts_http_response_usage(const ts_http_response *response) {
    ts_http_usage usage = {0};
    for (int i = 0; i < response->choice_count; i++) {
        const ts_http_choice *choice = &response->choices[i];
        if (i % response->request->choices_a_prompt == 0) {
            usage.prompt_tokens += ts_http_request_prompt(response->request, i)->count;
            usage.cached_tokens += choice->delta.finish.cached_tokens;
        }
        usage.completion_tokens += choice->delta.finish.completion_tokens;
        usage.reasoning_tokens +=
            choice->reply != NULL ? (size_t)ts_reply_summarise(choice->reply).reasoning_tokens : 0;
    }
    return usage;
}
