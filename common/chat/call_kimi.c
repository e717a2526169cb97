/* Kimi's tool calls. The id is the only place where the tool's name appears.
 *
 *     <|tool_calls_section_begin|><|tool_call_begin|>functions.NAME:0<|tool_call_argument_begin|>{...}
 *     <|tool_call_end|><|tool_calls_section_end|> */
#include "common/base/options.h"
#include "common/chat/call_format.h"

#include <string.h>

enum {
    MAX_INDEX = 1 << 30
};

/* Takes the longest name that leaves only an index, with or without a mark before it. */
static void match_name(ts_call_reading *call, const char *id, size_t bytes) {
    for (const char *name = NULL; (name = ts_tool_offer_next(call->offer, name)) != NULL;) {
        size_t at = strlen(name);
        if (at > bytes || memcmp(id, name, at) != 0 || (call->name != NULL && strlen(call->name) >= at)) {
            continue;
        }
        at += at < bytes && ispunct((unsigned char)id[at]);
        uint64_t index = 0;
        if (at == bytes || ts_parse_decimal(id + at, bytes - at, MAX_INDEX, &index)) {
            call->name = name;
            call->index = (int)index;
        }
    }
}

/* A model copies the ids in its history, and clients strip or replace their punctuation: "functions_NAME_1" and
 * "functionsNAME1" both occur. */
static void read_id(ts_call_reading *call) {
    static const char PREFIX[] = "functions";
    ts_call_skip_space(call);
    const char *id = call->text + call->at;
    size_t bytes = call->middle - call->at;
    while (bytes > 0 && isspace((unsigned char)id[bytes - 1])) {
        bytes--;
    }
    size_t skipped = strlen(PREFIX);
    if (bytes > skipped && memcmp(id, PREFIX, skipped) == 0) {
        if (ispunct((unsigned char)id[skipped])) {
            match_name(call, id + skipped + 1, bytes - skipped - 1);
        }
        if (call->name == NULL) {
            match_name(call, id + skipped, bytes - skipped);
        }
    }
    if (call->name == NULL) {
        match_name(call, id, bytes);
    }
    call->at = call->after_middle;
}

/* White space waits until something follows it. */
static ts_status pass_arguments(ts_call_reading *call) {
    size_t end = call->bytes;
    while (end > call->at && isspace((unsigned char)call->text[end - 1])) {
        end--;
    }
    TS_TRY(ts_buffer_append(&call->arguments, call->text + call->at, end - call->at));
    call->at = end;
    call->state = call->over ? TS_CALL_DONE : TS_CALL_OPEN;
    return TS_OK;
}

static ts_status read_call(ts_call_reading *call) {
    if (call->state == TS_CALL_OPEN) {
        return pass_arguments(call);
    }
    if (call->after_middle > 0 && call->name == NULL) {
        read_id(call);
    }
    bool has_text = call->name != NULL && ts_call_skip_space(call);
    if (has_text && call->text[call->at] == '{') {
        return pass_arguments(call);
    }
    if (call->name != NULL && !has_text && call->closed) {
        call->state = TS_CALL_DONE;
        return ts_buffer_append(&call->arguments, "{}", 2);
    }
    if (has_text || call->over || (call->after_middle > 0 && call->name == NULL)) {
        call->state = TS_CALL_REJECTED;
    }
    return TS_OK;
}

static void put_call(ts_rule_writer *writer, ts_buffer *body, const char *name, const json_t *function) {
    ts_rule_put(writer, body, "\"functions.\"");
    ts_rule_put_text(writer, body, name, strlen(name));
    ts_rule_put(writer, body, "/:[0-9]{1,6}/");
    ts_rule_put_token(writer, body, TS_KIMI_CALLS.markers[TS_CALL_MIDDLE]);
    ts_rule_put_arguments(writer, body, function);
}

const ts_call_format TS_KIMI_CALLS = {.sign = "<|tool_call_argument_begin|>",
                                      .markers = {[TS_SECTION_BEGIN] = "<|tool_calls_section_begin|>",
                                                  [TS_SECTION_END] = "<|tool_calls_section_end|>",
                                                  [TS_CALL_BEGIN] = "<|tool_call_begin|>",
                                                  [TS_CALL_MIDDLE] = "<|tool_call_argument_begin|>",
                                                  [TS_CALL_END] = "<|tool_call_end|>"},
                                      .call_stop = "<|tool_call_end|>",
                                      .numbers_calls = true,
                                      .read = read_call,
                                      .put_call = put_call};
