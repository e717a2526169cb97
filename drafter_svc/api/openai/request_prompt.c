/* A request's prompt: text, ids, or a conversation and its tools. */
#include "common/chat/edit.h"
#include "common/chat/reply.h"
#include "common/rpc/messages/request_check.h"
#include "drafter_svc/api/openai/request_reader.h"

#include <string.h>

/* Takes over the ids. */
static void adopt(ts_http_request *ask, int32_t *ids, size_t count) {
    ask->prompt = (ts_buffer){ids, count * sizeof *ids, count * sizeof *ids};
}

static void refuse_text(ts_asking *asking) {
    const char *refusal = asking->model->tokenizer_refusal;
    ts_json_refuse(asking->fields, TS_INVALID, "%s; send /v1/completions a prompt of token ids",
                   refusal[0] != '\0' ? refusal : "this model has no tokenizer");
}

static void read_plain_prompt(ts_asking *asking) {
    bool parse_special = ts_json_bool_or(asking->fields, ts_asking_field(asking, "parse_special"), false);
    ts_asking_field(asking, "prompt");
    ts_asking_read_others(asking);
    const json_t *prompt = ts_asking_value(asking, "prompt");
    const json_t *first = json_array_get(prompt, 0);
    if (json_is_string(first) || json_is_array(first)) {
        if (json_array_size(prompt) > 1) {
            ts_json_refuse(asking->fields, TS_UNSUPPORTED, "prompt lists several prompts; send one in each request");
            return;
        }
        prompt = first;
    }
    if (json_is_array(prompt)) {
        ts_asking_token_ids(asking, prompt, &asking->ask->prompt);
    } else if (!json_is_string(prompt)) {
        ts_json_refuse(asking->fields, TS_INVALID, "prompt must be a string or a list of token ids");
    } else if (asking->model->tokenizer == NULL) {
        refuse_text(asking);
    } else {
        int32_t *ids;
        size_t count;
        ts_asking_note(asking, ts_tokenizer_encode_prompt(asking->model->tokenizer, json_string_value(prompt),
                                                          json_string_length(prompt), parse_special, &ids, &count));
        if (ts_asking_is_sound(asking)) {
            adopt(asking->ask, ids, count);
        }
    }
}

static void check_tool(ts_asking *asking, const json_t *tool, size_t index) {
    const json_t *type = json_object_get(tool, "type");
    const json_t *function = json_object_get(tool, "function");
    if (json_is_string(type) && !ts_json_is_word(type, "function")) {
        ts_json_refuse(asking->fields, TS_UNSUPPORTED, "tools[%zu].type is \"%.80s\"; only \"function\" is supported",
                       index, json_string_value(type));
    } else if (json_string_length(json_object_get(function, "name")) == 0) {
        ts_json_refuse(asking->fields, TS_INVALID, "tools[%zu] must have a function with a name", index);
    } else if (json_is_true(json_object_get(function, "strict"))) {
        ts_json_refuse(asking->fields, TS_UNSUPPORTED,
                       "tools[%zu].function.strict is not supported: nothing holds the output to a schema", index);
    }
}

/* Gives the tools that the model is to be offered, or NULL. */
static const json_t *read_tools(ts_asking *asking) {
    const json_t *choice = ts_asking_value(asking, "tool_choice");
    if (choice != NULL && !ts_json_is_word(choice, "auto") && !ts_json_is_word(choice, "none")) {
        ts_json_refuse(asking->fields, TS_UNSUPPORTED,
                       "tool_choice must be \"auto\" or \"none\"; a forced choice is not supported");
    }
    const json_t *tools = ts_asking_value(asking, "tools");
    if (tools != NULL && !json_is_array(tools)) {
        ts_json_refuse(asking->fields, TS_INVALID, "tools must be a list");
    }
    size_t count = ts_json_is_word(choice, "none") ? 0 : json_array_size(tools);
    for (size_t i = 0; i < count; i++) {
        check_tool(asking, json_array_get(tools, i), i);
    }
    if (count > 0 && !ts_reply_knows_calls(asking->model->tokenizer)) {
        ts_json_refuse(asking->fields, TS_UNSUPPORTED,
                       "tools is not supported for this model: only calls in Kimi's and Qwen3's forms can be read");
    }
    if (!ts_json_bool_or(asking->fields, ts_asking_field(asking, "parallel_tool_calls"), true) && count > 0) {
        ts_json_refuse(asking->fields, TS_UNSUPPORTED, "parallel_tool_calls cannot be false: the model decides");
    }
    return count > 0 ? tools : NULL;
}

static void read_conversation(ts_asking *asking) {
    if (asking->model->chat == NULL) {
        ts_asking_field(asking, "messages");
        if (asking->model->tokenizer == NULL) {
            refuse_text(asking);
        }
        ts_json_refuse(asking->fields, TS_UNSUPPORTED, "this model has no chat template; use /v1/completions");
        return;
    }
    ts_chat_request request = {.tools = read_tools(asking)};
    request.variables = ts_json_child(asking->fields, ts_asking_field(asking, "chat_template_kwargs")).object;
    ts_asking_field(asking, "messages");
    ts_asking_read_others(asking);
    request.messages = ts_asking_value(asking, "messages");
    if (json_array_size(request.messages) == 0) {
        ts_json_refuse(asking->fields, TS_INVALID, "messages must be a list of at least one message");
        return;
    }
    ts_chat_prompt prompt;
    ts_asking_note(asking, ts_chat_encode(asking->model->chat, &request, &prompt));
    if (ts_asking_is_sound(asking)) {
        adopt(asking->ask, prompt.ids, prompt.count);
        asking->ask->form.in_reasoning = prompt.in_reasoning;
        asking->ask->form.finds_calls = request.tools != NULL;
    }
}

void ts_asking_read_prompt(ts_asking *asking) {
    ts_http_request *ask = asking->ask;
    if (ask->form.is_chat) {
        read_conversation(asking);
    } else {
        read_plain_prompt(asking);
    }
    ts_generate_request *generate = &ask->generate;
    generate->token_ids = ask->prompt.data;
    generate->token_count = ask->prompt.bytes / sizeof(int32_t);
    if (ts_asking_is_sound(asking)) {
        int room = asking->model->max_context - 1;
        ts_asking_note(asking,
                       ts_prompt_check(generate->token_ids, generate->token_count, asking->model->vocabulary, room));
        ask->code = generate->token_count > (size_t)room ? "context_length_exceeded" : NULL;
    }
}
