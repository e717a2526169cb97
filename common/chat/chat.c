#include "common/chat/chat.h"

ts_status ts_chat_open(const char *model_path, const ts_tokenizer *tokenizer, ts_chat **out) {
    (void)tokenizer;
    *out = NULL;
    return TS_FAIL(TS_NOT_FOUND, "%s: chat templates are not read yet", model_path);
}

void ts_chat_close(ts_chat *chat) {
    (void)chat;
}

ts_status ts_chat_encode(const ts_chat *chat, const ts_chat_request *request, ts_chat_prompt *out) {
    (void)chat;
    (void)request;
    *out = (ts_chat_prompt){0};
    return TS_FAIL(TS_UNSUPPORTED, "chat templates are not rendered yet");
}
