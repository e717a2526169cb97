#include "drafter_svc/api/http/request.h"

#include <stdlib.h>

/* Between the seeds of a prompt's choices. With a step of 1, requests with neighbouring seeds would share samples. */
static const uint64_t SEED_STEP = 1000000000000037;

void ts_http_request_free(ts_http_request *request) {
    const ts_http_prompt *prompts = request->prompts.data;
    for (size_t i = 0; i < request->prompts.bytes / sizeof *prompts; i++) {
        free(prompts[i].ids);
    }
    ts_buffer_free(&request->prompts);
    ts_tool_offer_free(&request->offer);
    ts_buffer_free(&request->json.text);
    ts_buffer_free(&request->stops);
    ts_buffer_free(&request->stop_text);
    ts_buffer_free(&request->stop_tokens);
    ts_buffer_free(&request->biases);
    ts_buffer_free(&request->cache_salt);
    ts_buffer_free(&request->grammar_text);
    free(request->prediction);
    ts_grammar_release(request->generate.grammar);
}

ts_status ts_http_request_compile(ts_http_request *request, ts_grammar_compiler *compiler) {
    ts_status status = ts_grammar_compile(compiler, &request->generate.grammar_source, &request->generate.grammar);
    request->generate.grammar_source = (ts_grammar_source){0};
    ts_buffer_free(&request->grammar_text);
    return status == TS_OK ? TS_OK : TS_FAIL(status, "%s: %s", request->grammar_key, ts_error_message());
}

int ts_http_request_choices(const ts_http_request *request) {
    return (int)(request->prompts.bytes / sizeof(ts_http_prompt)) * request->choices_a_prompt;
}

const ts_http_prompt *ts_http_request_prompt(const ts_http_request *request, int choice) {
    return (const ts_http_prompt *)request->prompts.data + choice / request->choices_a_prompt;
}

ts_generate_request ts_http_request_for_choice(const ts_http_request *request, int choice) {
    const ts_http_prompt *prompt = ts_http_request_prompt(request, choice);
    ts_generate_request generate = request->generate;
    generate.token_ids = prompt->ids;
    generate.token_count = prompt->count;
    uint32_t room = (uint32_t)((size_t)request->context - prompt->count);
    generate.max_tokens = generate.max_tokens < room ? generate.max_tokens : room;
    generate.min_tokens = generate.min_tokens < room ? generate.min_tokens : room;
    /* With a seed, a prompt in a list gets what it would get alone. */
    generate.sampling.seed += SEED_STEP * (uint64_t)(request->has_seed ? choice % request->choices_a_prompt : choice);
    return generate;
}
