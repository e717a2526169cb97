/* POST /tokenize and /detokenize, which vLLM adds to OpenAI's API. A text or a chat gets the ids that it would have as
 * a prompt. */
#include "common/text/spelling.h"
#include "drafter_svc/api/apis.h"
#include "drafter_svc/api/fields/conversation.h"
#include "drafter_svc/api/fields/prompts.h"
#include "drafter_svc/api/fields/unread.h"
#include "drafter_svc/api/openai/errors.h"
#include "drafter_svc/api/openai/logprobs.h"

enum {
    MAX_TEXT_BYTES = 32 << 20
};

static void read_chat(ts_request_reader *reader) {
    ts_conversation chat = {.messages_key = "messages"};
    ts_read_thinking(reader, &chat);
    ts_take_effort(reader, ts_reader_value(reader, "reasoning_effort"), &chat);
    ts_read_tool_choice(reader, &chat);
    chat.tools = ts_reader_list(reader, "tools");
    chat.messages = ts_reader_value(reader, "messages");
    ts_add_conversation(reader, &chat);
}

static void read_text(ts_request_reader *reader) {
    ts_text_reading reading = ts_read_text_reading(reader);
    ts_reader_field(reader, "prompt");
    ts_refuse_unread(reader);
    const json_t *text = ts_reader_value(reader, "prompt");
    if (!json_is_string(text)) {
        ts_reader_refuse(reader, TS_INVALID, "prompt must be a string, unless there are messages");
    }
    ts_add_text_prompt(reader, text, reading);
}

static void tokenize(ts_request_reader *reader) {
    bool names_tokens = ts_reader_flag(reader, "return_token_strs", false);
    (ts_json_get(reader->fields, "messages") != NULL ? read_chat : read_text)(reader);
    if (!ts_reader_is_sound(reader)) {
        return;
    }
    const ts_http_prompt *prompt = ts_http_request_prompt(reader->request, 0);
    ts_json_writer *out = &reader->request->json;
    ts_json_put(out, "{\"count\":%zu,\"max_model_len\":%d", prompt->count, reader->request->context);
    ts_json_put_ids_member(out, "tokens", prompt->ids, prompt->count);
    ts_json_put(out, ",\"token_strs\":%s", names_tokens ? "[" : "null");
    for (size_t i = 0; names_tokens && i < prompt->count; i++) {
        ts_json_put_comma(out);
        ts_openai_put_token(out, reader->model->tokenizer, prompt->ids[i]);
    }
    ts_json_put(out, "%s}", names_tokens ? "]" : "");
}

static void detokenize(ts_request_reader *reader) {
    const ts_tokenizer *tokenizer = reader->model->tokenizer;
    ts_buffer ids = {0};
    ts_buffer text = {0};
    ts_reader_token_ids(reader, ts_reader_value(reader, "tokens"), &ids);
    ts_refuse_unread(reader);
    ts_reader_field(reader, "tokens");
    size_t count = ids.bytes / sizeof(int32_t);
    if (tokenizer == NULL) {
        ts_reader_refuse(reader, TS_INVALID, "this model has no tokenizer");
    } else if (ts_spelled_bytes(tokenizer, ids.data, count) > MAX_TEXT_BYTES) {
        ts_reader_refuse(reader, TS_INVALID, "tokens spell more than the limit of %d bytes", MAX_TEXT_BYTES);
    }
    if (ts_reader_is_sound(reader)) {
        ts_reader_note(reader, ts_spell_tokens(tokenizer, ids.data, count, &text, NULL));
        ts_json_put(&reader->request->json, "{");
        ts_json_put_text_member(&reader->request->json, "prompt", text.data, text.bytes);
        ts_json_put(&reader->request->json, "}");
    }
    ts_buffer_free(&ids);
    ts_buffer_free(&text);
}

const ts_http_api TS_TOKENIZE = {"/tokenize", "a request to tokenize", tokenize, .write_error = ts_openai_write_error};
const ts_http_api TS_DETOKENIZE = {"/detokenize", "a request to detokenize", detokenize,
                                   .write_error = ts_openai_write_error};
