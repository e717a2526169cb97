#include "drafter_svc/request/chat_prompt.h"

#include "common/chat/edit.h"

enum {
    MAX_MESSAGES = 10000 /* the scheduler's own thread renders them, while other requests wait */
};

static ts_status list_messages(const ts_generate_chat *chat, json_t *list) {
    if (chat->message_count > MAX_MESSAGES) {
        return TS_FAIL(TS_INVALID, "the chat has %zu messages; the limit is %d", chat->message_count, MAX_MESSAGES);
    }
    for (size_t i = 0; i < chat->message_count; i++) {
        const ts_chat_message *message = &chat->messages[i];
        TS_TRY(ts_json_push(list, json_pack("{ss% ss%}", "role", message->role.data, message->role.bytes, "content",
                                            message->content.data, message->content.bytes)));
    }
    return TS_OK;
}

ts_status ts_chat_prompt_read(const ts_models *models, const ts_generate_chat *chat, ts_buffer *tokens) {
    TS_TRY(ts_models_require_tokenizer(models));
    if (models->chat == NULL) {
        return TS_FAIL(TS_UNSUPPORTED, "this model has no chat template, so it takes only a plain prompt");
    }
    json_t *variables = chat->no_thinking ? json_pack("{sb sb}", "enable_thinking", 0, "thinking", 0) : json_object();
    TS_TRY(ts_json_made(variables));
    json_t *messages = json_array();
    ts_chat_prompt prompt = {0};
    ts_status status = list_messages(chat, messages);
    if (status == TS_OK) {
        status =
            ts_chat_encode(models->chat, &(ts_chat_request){.messages = messages, .variables = variables}, &prompt);
    }
    *tokens = (ts_buffer){prompt.ids, prompt.count * sizeof *prompt.ids, prompt.count * sizeof *prompt.ids};
    json_decref(messages);
    json_decref(variables);
    return status;
}
