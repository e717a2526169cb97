/* A conversation in OpenAI's shape becomes a prompt's token ids, through the model's own chat template. */
#ifndef TS_COMMON_CHAT_CHAT_H
#define TS_COMMON_CHAT_CHAT_H

#include "common/formats/client_json.h"
#include "common/text/tokenizer.h"

/* Read-only once open, so any number of threads may share one. */
typedef struct ts_chat ts_chat;

/* Fails with TS_NOT_FOUND, and only then, if the model has no template. A template that cannot be read or parsed does
 * not fail here, since a service may never be asked to chat: each ts_chat_encode then says what is wrong with it.
 * The tokenizer must outlive the chat. */
ts_status ts_chat_open(const char *model_path, const ts_tokenizer *tokenizer, ts_chat **out);
void ts_chat_close(ts_chat *chat); /* NULL is allowed */

/* Templates write 1 and 1.0 differently, so parse these without JSON_DECODE_INT_AS_REAL. NULL and null mean absent.
 *
 * A message's content is a string, null, or a list of text parts. A tool call's arguments are an object or a string of
 * JSON. The role "developer" counts as "system". */
typedef struct ts_chat_request {
    const json_t *messages;
    const json_t *tools;
    const json_t *variables; /* an object of further names for the template, such as enable_thinking */
    ts_encode_bound *bound;  /* or NULL */
    ts_json_usage usage;     /* the request's so far, to which the calls' arguments add if they have to be parsed */
    bool continues;          /* The reply goes on from the last message's text, in place of starting a new one. */
} ts_chat_request;

/* Also true if the last message is marked `partial`, as Moonshot has it, or `prefix`, as DeepSeek and Mistral do. */
bool ts_chat_continues(const ts_chat_request *request);

/* How the model writes a tool call, or NULL if that is in no known way. */
const struct ts_call_format *ts_chat_call_format(const ts_chat *chat);

typedef struct ts_chat_prompt {
    int32_t *ids; /* the caller frees them */
    size_t count;
    bool in_reasoning;    /* the prompt ends inside an open <think>, so the reply starts with reasoning */
    bool after_reasoning; /* it ends with </think>, so the reply starts with the answer */
    int next_call_index;  /* as in ts_tool_offer */
} ts_chat_prompt;

/* The template's own spellings of added tokens become those tokens; spellings in the request stay text. Fails with
 * TS_INVALID if the request is malformed, if the template refuses it, or if rendering passes a limit, and with
 * TS_UNSUPPORTED for content that is not text or a template that cannot be used. */
ts_status ts_chat_encode(const ts_chat *chat, const ts_chat_request *request, ts_chat_prompt *out);

#endif
