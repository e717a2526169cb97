#include "drafter_svc/api/reasoning_split.h"

static const ts_tool_offer NO_TOOLS;

ts_status ts_reasoning_split_begin(ts_reasoning_split *split, const ts_tokenizer *tokenizer, bool in_reasoning) {
    return ts_reply_create(tokenizer, in_reasoning, &NO_TOOLS, 0, &split->reply);
}

void ts_reasoning_split_free(ts_reasoning_split *split) {
    ts_reply_destroy(split->reply);
    ts_buffer_free(&split->reasoning);
    ts_buffer_free(&split->answer);
}

ts_status ts_reasoning_split_apply(ts_reasoning_split *split, ts_generate_response *response) {
    if (split->reply == NULL) {
        return TS_OK;
    }
    ts_commit_chunk chunk = {.tokens = response->token_ids,
                             .token_count = response->token_count,
                             .text = response->text.data,
                             .text_bytes = response->text.bytes};
    TS_TRY(ts_reply_push(split->reply, &chunk, response->finished));
    split->reasoning.bytes = split->answer.bytes = 0;
    for (ts_reply_event event; ts_reply_next(split->reply, &event);) {
        ts_buffer *part = event.part->kind == TS_PART_REASONING ? &split->reasoning : &split->answer;
        TS_TRY(ts_buffer_append(part, event.text, event.bytes));
    }
    response->reasoning = (ts_rpc_text){split->reasoning.data, split->reasoning.bytes};
    response->text = (ts_rpc_text){split->answer.data, split->answer.bytes};
    return TS_OK;
}
