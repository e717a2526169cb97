#include "common/chat/reply.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef enum marker {
    THINK_BEGIN,
    THINK_END,
    /* Those of calls. */
    SECTION_BEGIN,
    SECTION_END,
    PAIR_BEGIN,
    PAIR_MIDDLE,
    PAIR_END,
    OBJECT_BEGIN,
    OBJECT_END,
    NO_MARKER,
} marker;

static const char *const SPELLINGS[NO_MARKER] = {
    [THINK_BEGIN] = "<think>",
    [THINK_END] = "</think>",
    [SECTION_BEGIN] = "<|tool_calls_section_begin|>",
    [SECTION_END] = "<|tool_calls_section_end|>",
    [PAIR_BEGIN] = "<|tool_call_begin|>",
    [PAIR_MIDDLE] = "<|tool_call_argument_begin|>",
    [PAIR_END] = "<|tool_call_end|>",
    [OBJECT_BEGIN] = "<tool_call>",
    [OBJECT_END] = "</tool_call>",
};

typedef enum place {
    IN_REASONING,
    IN_CONTENT,
    BEFORE_CALL, /* a section has begun */
    IN_PAIR,
    IN_OBJECT,
    AFTER_CALL, /* a sound one */
} place;

/* A token whose text may not all have come, since a commit holds back what could be a stop string. */
typedef struct span {
    int32_t token;
    uint32_t bytes;
} span;

struct ts_reply {
    const ts_tokenizer *tokenizer;
    int32_t markers[NO_MARKER]; /* -1 for one that is not looked for */
    ts_commit *decoder;
    ts_buffer spans, text; /* not yet sorted */

    place place;
    bool may_think;                    /* nothing but line breaks has come */
    bool trimming;                     /* line breaks are dropped until other text comes */
    size_t line_breaks;                /* that end the text so far, and go out only if no marker follows them */
    ts_buffer held;                    /* what becomes content unless it proves to be a call, or the space around one */
    size_t call_start, argument_start; /* in `held`; the second is 0 until its marker has come */
    ts_reply_parts found;
};

static int32_t find_marker(const ts_tokenizer *tokenizer, marker which) {
    return ts_tokenizer_find_added(tokenizer, SPELLINGS[which], strlen(SPELLINGS[which]));
}

bool ts_reply_knows_calls(const ts_tokenizer *tokenizer) {
    return find_marker(tokenizer, PAIR_MIDDLE) >= 0 || find_marker(tokenizer, OBJECT_END) >= 0;
}

ts_status ts_reply_create(const ts_tokenizer *tokenizer, bool in_reasoning, bool find_calls, ts_reply **out) {
    *out = NULL;
    ts_commit *decoder;
    TS_TRY(ts_commit_create_decoder(tokenizer, &decoder));
    ts_reply *reply = malloc(sizeof *reply);
    if (reply == NULL) {
        ts_commit_destroy(decoder);
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a reply");
    }
    in_reasoning = in_reasoning && find_marker(tokenizer, THINK_END) >= 0;
    *reply = (ts_reply){.tokenizer = tokenizer,
                        .decoder = decoder,
                        .place = in_reasoning ? IN_REASONING : IN_CONTENT,
                        .may_think = true,
                        .trimming = in_reasoning};
    for (marker each = 0; each < NO_MARKER; each++) {
        reply->markers[each] = find_calls || each < SECTION_BEGIN ? find_marker(tokenizer, each) : -1;
    }
    *out = reply;
    return TS_OK;
}

void ts_reply_destroy(ts_reply *reply) {
    if (reply == NULL) {
        return;
    }
    ts_reply_clear(reply);
    ts_commit_destroy(reply->decoder);
    ts_buffer_free(&reply->spans);
    ts_buffer_free(&reply->text);
    ts_buffer_free(&reply->held);
    ts_buffer_free(&reply->found.reasoning);
    ts_buffer_free(&reply->found.content);
    ts_buffer_free(&reply->found.calls);
    free(reply);
}

/* Saying: text whose part of the reply is known. */

static ts_buffer *part_being_said(ts_reply *reply) {
    return reply->place == IN_REASONING ? &reply->found.reasoning : &reply->found.content;
}

static ts_status say_line_breaks(ts_reply *reply) {
    for (; reply->line_breaks > 0; reply->line_breaks--) {
        TS_TRY(ts_buffer_append(part_being_said(reply), "\n", 1));
    }
    return TS_OK;
}

static ts_status say(ts_reply *reply, const char *text, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) {
        if (text[i] == '\n') {
            reply->line_breaks += !reply->trimming;
            continue;
        }
        reply->trimming = reply->may_think = false;
        TS_TRY(say_line_breaks(reply));
        TS_TRY(ts_buffer_append(part_being_said(reply), &text[i], 1));
    }
    return TS_OK;
}

static ts_status say_held(ts_reply *reply) {
    size_t bytes = reply->held.bytes;
    reply->held.bytes = 0;
    reply->place = IN_CONTENT;
    return say(reply, reply->held.data, bytes);
}

static void begin_part(ts_reply *reply, place next) {
    reply->place = next;
    reply->line_breaks = 0;
    reply->trimming = true;
    reply->may_think = false;
}

/* Sorting. */

static bool is_blank(const char *text, size_t bytes) {
    while (bytes > 0 && isspace((unsigned char)text[bytes - 1])) {
        bytes--;
    }
    return bytes == 0;
}

static bool is_in_call(const ts_reply *reply) {
    return reply->place == IN_PAIR || reply->place == IN_OBJECT;
}

static ts_status take_text(ts_reply *reply, const char *text, size_t bytes) {
    if (reply->place == IN_REASONING || reply->place == IN_CONTENT) {
        return say(reply, text, bytes);
    }
    TS_TRY(ts_buffer_append(&reply->held, text, bytes));
    return is_in_call(reply) || is_blank(text, bytes) ? TS_OK : say_held(reply);
}

static ts_status hold_marker(ts_reply *reply, marker which) {
    return ts_buffer_append(&reply->held, SPELLINGS[which], strlen(SPELLINGS[which]));
}

static ts_status read_call(const ts_reply *reply, ts_tool_call *call) {
    const char *held = reply->held.data;
    size_t start = reply->call_start;
    if (reply->place == IN_OBJECT) {
        return ts_tool_call_read_object(held + start, reply->held.bytes - start, call);
    }
    size_t middle = reply->argument_start;
    if (middle == 0) {
        return TS_INVALID;
    }
    return ts_tool_call_read_pair(held + start, middle - strlen(SPELLINGS[PAIR_MIDDLE]) - start, held + middle,
                                  reply->held.bytes - middle, call);
}

static ts_status end_call(ts_reply *reply, marker closing) {
    ts_tool_call call = {0};
    ts_status status = read_call(reply, &call);
    if (status == TS_OK) {
        status = ts_buffer_append(&reply->found.calls, &call, sizeof call);
    }
    if (status != TS_OK) {
        ts_tool_call_free(&call);
        TS_TRY(status == TS_INVALID ? hold_marker(reply, closing) : status);
        return say_held(reply);
    }
    reply->found.call_count++;
    reply->place = AFTER_CALL;
    reply->held.bytes = reply->line_breaks = 0;
    reply->may_think = false;
    return TS_OK;
}

static ts_status begin_call(ts_reply *reply, marker opening) {
    TS_TRY(is_in_call(reply) ? say_held(reply) : TS_OK); /* the last one never ended */
    TS_TRY(hold_marker(reply, opening));
    reply->place = opening == SECTION_BEGIN ? BEFORE_CALL : opening == PAIR_BEGIN ? IN_PAIR : IN_OBJECT;
    reply->call_start = reply->held.bytes;
    reply->argument_start = 0;
    return TS_OK;
}

/* One that has no meaning where it stands is text. */
static ts_status take_marker(ts_reply *reply, marker which) {
    if (which == THINK_BEGIN && reply->may_think && reply->held.bytes == 0) {
        begin_part(reply, IN_REASONING);
        return TS_OK;
    }
    /* Kimi may go to its calls without ending its reasoning. */
    if (reply->place == IN_REASONING && (which == THINK_END || which == SECTION_BEGIN)) {
        begin_part(reply, IN_CONTENT);
        return which == SECTION_BEGIN ? begin_call(reply, which) : TS_OK;
    }
    if (reply->place != IN_REASONING && (which == SECTION_BEGIN || which == PAIR_BEGIN || which == OBJECT_BEGIN)) {
        return begin_call(reply, which);
    }
    if (which == PAIR_MIDDLE && reply->place == IN_PAIR && reply->argument_start == 0) {
        TS_TRY(hold_marker(reply, which));
        reply->argument_start = reply->held.bytes;
        return TS_OK;
    }
    if ((which == PAIR_END && reply->place == IN_PAIR) || (which == OBJECT_END && reply->place == IN_OBJECT)) {
        return end_call(reply, which);
    }
    if (which == SECTION_END && reply->place == AFTER_CALL) {
        reply->held.bytes = 0;
        return TS_OK;
    }
    return take_text(reply, SPELLINGS[which], strlen(SPELLINGS[which]));
}

static ts_status take_token(ts_reply *reply, int32_t token, const char *text, size_t bytes) {
    marker which = 0;
    while (which < NO_MARKER && reply->markers[which] != token) {
        which++;
    }
    reply->found.reasoning_tokens += reply->place == IN_REASONING && which == NO_MARKER;
    if (which == NO_MARKER) {
        return take_text(reply, text, bytes);
    }
    /* A marker that is special has no text of its own. Before its text may stand the U+FFFD for a cut character. */
    size_t own_bytes;
    ts_tokenizer_piece(reply->tokenizer, token, &own_bytes);
    TS_TRY(take_text(reply, text, bytes - own_bytes));
    return take_marker(reply, which);
}

/* Those whose text has all come. */
static ts_status take_tokens(ts_reply *reply) {
    const span *spans = reply->spans.data;
    size_t count = reply->spans.bytes / sizeof *spans;
    size_t taken = 0;
    size_t at = 0;
    for (; taken < count && spans[taken].bytes <= reply->text.bytes - at; at += spans[taken++].bytes) {
        TS_TRY(take_token(reply, spans[taken].token, (const char *)reply->text.data + at, spans[taken].bytes));
    }
    ts_buffer_drop_front(&reply->spans, taken * sizeof *spans);
    ts_buffer_drop_front(&reply->text, at);
    return TS_OK;
}

/* The text that is left was cut by a stop string, or stands for an unfinished character. */
static ts_status take_the_rest(ts_reply *reply) {
    TS_TRY(take_text(reply, reply->text.data, reply->text.bytes));
    reply->spans.bytes = reply->text.bytes = 0;
    if (reply->place == BEFORE_CALL || is_in_call(reply)) {
        TS_TRY(say_held(reply));
    }
    return say_line_breaks(reply);
}

ts_status ts_reply_push(ts_reply *reply, const ts_commit_chunk *chunk, bool last) {
    TS_TRY(ts_buffer_append(&reply->text, chunk->text, chunk->text_bytes));
    for (size_t i = 0; i < chunk->token_count; i++) {
        TS_TRY(ts_commit_push(reply->decoder, chunk->tokens[i], 0));
        span next = {chunk->tokens[i], (uint32_t)ts_commit_drain(reply->decoder).text_bytes};
        TS_TRY(ts_buffer_append(&reply->spans, &next, sizeof next));
    }
    TS_TRY(take_tokens(reply));
    return last ? take_the_rest(reply) : TS_OK;
}

const ts_reply_parts *ts_reply_found(const ts_reply *reply) {
    return &reply->found;
}

void ts_reply_clear(ts_reply *reply) {
    ts_tool_call *calls = reply->found.calls.data;
    for (size_t i = 0; i < reply->found.calls.bytes / sizeof *calls; i++) {
        ts_tool_call_free(&calls[i]);
    }
    reply->found.reasoning.bytes = reply->found.content.bytes = reply->found.calls.bytes = 0;
}
