#include "common/chat/chat.h"

#include "common/chat/call_format.h"
#include "common/chat/files.h"
#include "common/chat/template.h"
#include "common/text/commit.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct ts_chat {
    const ts_tokenizer *tokenizer;
    ts_chat_template plain;
    ts_chat_template for_tools;
    bool has_one_for_tools;
};

static ts_status load(const char *model_path, ts_chat *chat) {
    ts_chat_files files;
    ts_status status = ts_chat_files_read(model_path, &files);
    if (status == TS_OK) {
        ts_chat_template_open(files.source, files.tokens, &chat->plain);
        chat->has_one_for_tools = files.tools_source != NULL;
        if (chat->has_one_for_tools) {
            ts_chat_template_open(files.tools_source, files.tokens, &chat->for_tools);
        }
    } else {
        ts_chat_template_refuse(&chat->plain);
    }
    ts_chat_files_release(&files);
    return status == TS_NOT_FOUND ? status : TS_OK;
}

ts_status ts_chat_open(const char *model_path, const ts_tokenizer *tokenizer, ts_chat **out) {
    *out = NULL;
    ts_chat *chat = calloc(1, sizeof *chat);
    if (chat == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for the chat template");
    }
    chat->tokenizer = tokenizer;
    ts_status status = load(model_path, chat);
    if (status == TS_OK) {
        *out = chat;
    } else {
        ts_chat_close(chat);
    }
    return status;
}

void ts_chat_close(ts_chat *chat) {
    if (chat != NULL) {
        ts_chat_template_close(&chat->plain);
        ts_chat_template_close(&chat->for_tools);
        free(chat);
    }
}

const ts_call_format *ts_chat_call_format(const ts_chat *chat) {
    const ts_chat_template *template = chat->has_one_for_tools ? &chat->for_tools : &chat->plain;
    return ts_call_format_choose(template->habits.call_format, chat->tokenizer);
}

/* The template's own marker, before any white space. */
static bool ends_with_marker(const ts_jinja_output *prompt, const char *marker) {
    size_t length = strlen(marker);
    size_t end = prompt->bytes;
    while (end > 0 && isspace((unsigned char)prompt->text[end - 1])) {
        end--;
    }
    return end >= length && memcmp(prompt->text + end - length, marker, length) == 0 &&
           memchr(prompt->from_data + end - length, true, length) == NULL;
}

ts_status ts_chat_encode(const ts_chat *chat, const ts_chat_request *request, ts_chat_prompt *out) {
    *out = (ts_chat_prompt){0};
    bool for_tools = chat->has_one_for_tools && json_array_size(request->tools) > 0;
    ts_jinja_output prompt;
    TS_TRY(
        ts_chat_template_render(for_tools ? &chat->for_tools : &chat->plain, request, &prompt, &out->next_call_index));
    out->in_reasoning = ends_with_marker(&prompt, TS_THINK_BEGIN);
    out->after_reasoning = ends_with_marker(&prompt, TS_THINK_END);
    ts_encode_bound none = {0};
    ts_status status =
        ts_tokenizer_encode_mixed(chat->tokenizer, prompt.text, prompt.bytes, prompt.from_data,
                                  request->bound != NULL ? request->bound : &none, &out->ids, &out->count);
    ts_jinja_output_free(&prompt);
    return status;
}
