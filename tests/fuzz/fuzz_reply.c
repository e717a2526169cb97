/* The input is a model's output. Its first byte chooses the format of calls, and each other byte is one token. */
#include "common/chat/call_format.h"
#include "common/chat/reply.h"
#include "common/text/utf8.h"
#include "tests/fuzz/fuzz.h"

#include <string.h>

static const char TOOL[] = "{\"name\": \"f\", \"parameters\": {\"properties\": {\"s\": {\"type\": \"string\"}}}}";

/* Bytes from 1 on stand for these. */
static const char *const MARKERS[] = {"<think>",
                                      "</think>",
                                      "<|tool_calls_section_begin|>",
                                      "<|tool_calls_section_end|>",
                                      "<|tool_call_begin|>",
                                      "<|tool_call_argument_begin|>",
                                      "<|tool_call_end|>",
                                      "<|media_begin|>",
                                      "<|media_end|>"};

static const ts_tokenizer *demo_tokenizer(void) {
    static ts_tokenizer *tokenizer;
    REQUIRE(tokenizer != NULL || ts_tokenizer_open("refs/demo/target", &tokenizer) == TS_OK);
    return tokenizer;
}

static int32_t token_of(uint8_t byte) {
    if (byte >= 1 && byte <= sizeof MARKERS / sizeof *MARKERS) {
        return ts_tokenizer_find_added(demo_tokenizer(), MARKERS[byte - 1], strlen(MARKERS[byte - 1]));
    }
    int32_t token = 0;
    for (size_t bytes; (uint8_t)*ts_tokenizer_spelling(demo_tokenizer(), token, &bytes) != byte || bytes != 1;) {
        token++;
    }
    return token;
}

/* The demo model lacks Qwen's markers, so two others stand in. */
static ts_call_format format_for(uint8_t byte) {
    ts_call_format format = *TS_CALL_FORMATS[byte % TS_CALL_FORMAT_COUNT];
    if (ts_call_format_token(&format, TS_CALL_BEGIN, demo_tokenizer()) < 0) {
        format.markers[TS_CALL_BEGIN] = "<|media_begin|>";
        format.markers[TS_CALL_END] = format.is_bare ? NULL : "<|media_end|>";
    }
    return format;
}

static void note_events(ts_reply *reply, const ts_tool_offer *offer, ts_buffer *out) {
    for (ts_reply_event event; ts_reply_next(reply, &event);) {
        const ts_reply_part *part = event.part;
        REQUIRE(ts_utf8_valid_bytes(event.text, event.bytes) == event.bytes);
        REQUIRE(part->kind != TS_PART_CALL || ts_tool_offer_find(offer, part->name, strlen(part->name)) != NULL);
        REQUIRE(ts_buffer_append(out, &part->kind, event.begins ? sizeof part->kind : 0) == TS_OK);
        REQUIRE(ts_buffer_append(out, event.text, event.bytes) == TS_OK);
    }
}

/* Gives the number of calls. */
static int sort(const ts_tool_offer *offer, const uint8_t *data, size_t size, size_t run, ts_buffer *out) {
    ts_commit *commit;
    ts_reply *reply;
    REQUIRE(ts_commit_create(&(ts_commit_rules){demo_tokenizer(), (int)size}, &commit) == TS_OK);
    REQUIRE(ts_reply_create(demo_tokenizer(), offer->format->numbers_calls, offer, 0, &reply) == TS_OK);
    for (size_t taken = 1; taken <= size; taken++) {
        REQUIRE(ts_commit_push(commit, token_of(data[taken - 1]), 0) == TS_OK);
        if (taken % run == 0 || taken == size) {
            ts_commit_chunk chunk = ts_commit_drain(commit);
            REQUIRE(ts_reply_push(reply, &chunk, taken == size) == TS_OK);
            note_events(reply, offer, out);
        }
    }
    int calls = ts_reply_summarise(reply).call_count;
    ts_reply_destroy(reply);
    ts_commit_destroy(commit);
    return calls;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 2) {
        return 0;
    }
    ts_call_format format = format_for(data[0]);
    ts_tool_offer offer = {.format = &format};
    json_t *tools[] = {json_loads(TOOL, 0, NULL), json_pack("{ss}", "name", "g")};
    for (size_t i = 0; i < 2; i++) {
        REQUIRE(ts_tool_offer_add(&offer, tools[i]) == TS_OK);
        json_decref(tools[i]);
    }
    ts_buffer streamed = {0};
    ts_buffer whole = {0};
    sort(&offer, data + 1, size - 1, 1, &streamed);
    fuzz_accepted += sort(&offer, data + 1, size - 1, size, &whole) > 0;
    REQUIRE(streamed.bytes == whole.bytes && (whole.bytes == 0 || memcmp(streamed.data, whole.data, whole.bytes) == 0));
    ts_buffer_free(&streamed);
    ts_buffer_free(&whole);
    ts_tool_offer_free(&offer);
    return 0;
}
