#include "common/chat/reply.h"

#include "common/chat/call_format.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum place {
    IN_TEXT,
    BEFORE_CALL, /* a section has begun */
    IN_CALL,
    AFTER_CALL,
} place;

/* A token whose text may not all have come, since a commit holds back what could be a stop string. */
typedef struct span {
    int32_t token;
    uint32_t bytes;
} span;

typedef struct marker {
    int32_t token;
    const ts_call_format *format;
    ts_call_marker role;
} marker;

struct ts_reply {
    const ts_tokenizer *tokenizer;
    const ts_tool_offer *offer;
    uint64_t id;
    int32_t think_begin, think_end;
    int marker_count;
    marker markers[TS_CALL_FORMAT_COUNT * TS_CALL_MARKERS]; /* the model's own format first */
    ts_commit *decoder;
    ts_buffer spans, text; /* not yet sorted */

    place place;
    bool in_reasoning;
    bool may_think;               /* nothing but line breaks has come */
    bool trimming;                /* line breaks are dropped until other text comes */
    size_t line_breaks;           /* that end the text so far, and go out only if no marker follows them */
    ts_buffer held;               /* what becomes text unless it proves to be a call, or the space around one */
    size_t call_start;            /* in `held` */
    const ts_call_format *format; /* of the latest call */
    ts_call_reading call;
    bool call_has_part;

    ts_buffer parts; /* ts_reply_part */
    int call_count, next_index, reasoning_tokens;
    bool over;
    size_t told_parts, told_bytes; /* the parts whose end has been given, and how much of the next one */
    bool told_beginning;
};

static void add_markers(ts_reply *reply, const ts_call_format *format) {
    for (ts_call_marker role = 0; role < TS_CALL_MARKERS; role++) {
        int32_t token = ts_call_format_token(format, role, reply->tokenizer);
        if (token >= 0) {
            reply->markers[reply->marker_count++] = (marker){token, format, role};
        }
    }
}

ts_status ts_reply_create(const ts_tokenizer *tokenizer, bool in_reasoning, const ts_tool_offer *offer, uint64_t id,
                          ts_reply **out) {
    *out = NULL;
    ts_commit *decoder;
    TS_TRY(ts_commit_create_decoder(tokenizer, &decoder));
    ts_reply *reply = malloc(sizeof *reply);
    if (reply == NULL) {
        ts_commit_destroy(decoder);
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a reply");
    }
    int32_t think_end = ts_tokenizer_find_added(tokenizer, TS_THINK_END, strlen(TS_THINK_END));
    *reply = (ts_reply){.tokenizer = tokenizer,
                        .offer = offer,
                        .id = id,
                        .think_begin = ts_tokenizer_find_added(tokenizer, TS_THINK_BEGIN, strlen(TS_THINK_BEGIN)),
                        .think_end = think_end,
                        .decoder = decoder,
                        .in_reasoning = in_reasoning && think_end >= 0,
                        .may_think = true,
                        .trimming = in_reasoning && think_end >= 0,
                        .next_index = offer->next_index};
    if (offer->format != NULL) {
        add_markers(reply, offer->format);
    }
    for (int i = 0; offer->format != NULL && i < TS_CALL_FORMAT_COUNT; i++) {
        if (TS_CALL_FORMATS[i] != offer->format && !TS_CALL_FORMATS[i]->is_bare) {
            add_markers(reply, TS_CALL_FORMATS[i]);
        }
    }
    *out = reply;
    return TS_OK;
}

static size_t part_count(const ts_reply *reply) {
    return reply->parts.bytes / sizeof(ts_reply_part);
}

static ts_reply_part *part_at(const ts_reply *reply, size_t index) {
    return (ts_reply_part *)reply->parts.data + index;
}

void ts_reply_destroy(ts_reply *reply) {
    if (reply == NULL) {
        return;
    }
    for (size_t i = 0; i < part_count(reply); i++) {
        ts_buffer_free(&part_at(reply, i)->text);
        free(part_at(reply, i)->id);
    }
    ts_commit_destroy(reply->decoder);
    ts_buffer_free(&reply->spans);
    ts_buffer_free(&reply->text);
    ts_buffer_free(&reply->held);
    ts_buffer_free(&reply->call.arguments);
    ts_buffer_free(&reply->parts);
    free(reply);
}

/* Saying: text whose part of the reply is known. */

static ts_status add_to_last_part(ts_reply *reply, const void *text, size_t bytes) {
    return ts_buffer_append(&part_at(reply, part_count(reply) - 1)->text, text, bytes);
}

static ts_status say_byte(ts_reply *reply, char byte) {
    ts_reply_part part = {.kind = reply->in_reasoning ? TS_PART_REASONING : TS_PART_CONTENT};
    if (part_count(reply) == 0 || part_at(reply, part_count(reply) - 1)->kind != part.kind) {
        TS_TRY(ts_buffer_append(&reply->parts, &part, sizeof part));
    }
    return add_to_last_part(reply, &byte, 1);
}

static ts_status say_line_breaks(ts_reply *reply) {
    for (; reply->line_breaks > 0; reply->line_breaks--) {
        TS_TRY(say_byte(reply, '\n'));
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
        TS_TRY(say_byte(reply, text[i]));
    }
    return TS_OK;
}

static ts_status say_held(ts_reply *reply) {
    size_t bytes = reply->held.bytes;
    reply->held.bytes = 0;
    reply->place = IN_TEXT;
    return say(reply, reply->held.data, bytes);
}

static void set_reasoning(ts_reply *reply, bool in_reasoning) {
    reply->in_reasoning = in_reasoning;
    reply->line_breaks = 0;
    reply->trimming = true;
    reply->may_think = false;
}

/* Calls. */

/* Numbered ids keep the model's own number, unless the conversation has used it. */
static ts_status add_call_part(ts_reply *reply) {
    ts_reply_part part = {.kind = TS_PART_CALL, .name = reply->call.name, .call_index = reply->call_count};
    int index = reply->call.index > reply->next_index ? reply->call.index : reply->next_index;
    int written = reply->format->numbers_calls
                      ? asprintf(&part.id, "functions.%s:%d", part.name, index)
                      : asprintf(&part.id, "call_%016" PRIx64 "_%d", reply->id, part.call_index);
    if (written < 0) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a tool call");
    }
    ts_status status = ts_buffer_append(&reply->parts, &part, sizeof part);
    if (status != TS_OK) {
        free(part.id);
        return status;
    }
    reply->next_index = index + 1;
    reply->call_count++;
    reply->call_has_part = true;
    reply->line_breaks = 0;
    reply->may_think = false;
    return TS_OK;
}

static ts_status take_text(ts_reply *reply, const char *text, size_t bytes);

static ts_status leave_call(ts_reply *reply) {
    ts_buffer held = reply->held;
    size_t rest = reply->call_start + reply->call.at;
    reply->held = (ts_buffer){0};
    reply->place = AFTER_CALL;
    ts_status status = take_text(reply, (const char *)held.data + rest, held.bytes - rest);
    ts_buffer_free(&held);
    return status;
}

static ts_status read_call(ts_reply *reply) {
    ts_call_reading *call = &reply->call;
    call->text = (const char *)reply->held.data + reply->call_start;
    call->bytes = reply->held.bytes - reply->call_start;
    TS_TRY(reply->format->read(call));
    if (call->state == TS_CALL_UNSURE || call->state == TS_CALL_REJECTED) {
        return call->state == TS_CALL_REJECTED ? say_held(reply) : TS_OK;
    }
    TS_TRY(reply->call_has_part ? TS_OK : add_call_part(reply));
    TS_TRY(add_to_last_part(reply, call->arguments.data, call->arguments.bytes));
    call->arguments.bytes = 0;
    return call->state == TS_CALL_DONE ? leave_call(reply) : TS_OK;
}

/* What follows the end of a call may begin a bare one, which must end too. */
static ts_status end_calls(ts_reply *reply, bool closed) {
    while (reply->place == IN_CALL) {
        reply->call.over = true;
        reply->call.closed = closed;
        TS_TRY(read_call(reply));
    }
    return TS_OK;
}

static ts_status hold(ts_reply *reply, const char *spelling) {
    return ts_buffer_append(&reply->held, spelling, strlen(spelling));
}

static void begin_call(ts_reply *reply, const ts_call_format *format) {
    reply->place = IN_CALL;
    reply->format = format;
    reply->call_start = reply->held.bytes;
    reply->call_has_part = false;
    reply->call = (ts_call_reading){.offer = reply->offer, .arguments = reply->call.arguments};
}

static bool may_call(const ts_reply *reply) {
    return reply->offer->format != NULL && !(reply->offer->single && reply->call_count > 0);
}

/* Sorting. */

static ts_status take_text(ts_reply *reply, const char *text, size_t bytes) {
    size_t at = 0;
    for (; at < bytes && reply->place != IN_CALL; at++) {
        bool is_first = reply->place == IN_TEXT && (reply->may_think || reply->trimming);
        bool may_be_bare = may_call(reply) && reply->offer->format->is_bare && !reply->in_reasoning;
        if (may_be_bare && text[at] == '{' && (is_first || reply->place == AFTER_CALL)) {
            begin_call(reply, reply->offer->format);
            break;
        }
        /* Llama parts its calls with semicolons. */
        bool is_space = isspace((unsigned char)text[at]) || (may_be_bare && text[at] == ';');
        if (reply->place != IN_TEXT && is_space) {
            TS_TRY(ts_buffer_append(&reply->held, &text[at], 1));
        } else {
            TS_TRY(say_held(reply));
            TS_TRY(say(reply, &text[at], 1));
        }
    }
    if (at == bytes) {
        return TS_OK;
    }
    TS_TRY(ts_buffer_append(&reply->held, text + at, bytes - at));
    return read_call(reply);
}

static ts_status take_spelling(ts_reply *reply, const char *spelling) {
    return take_text(reply, spelling, strlen(spelling));
}

static ts_status take_opening(ts_reply *reply, const marker *found) {
    const char *spelling = found->format->markers[found->role];
    TS_TRY(end_calls(reply, false));
    bool starts_grammar = found == &reply->markers[0] && found->format == reply->offer->format;
    bool escapes_grammar =
        reply->offer->has_grammar && reply->in_reasoning && reply->place == IN_TEXT && !starts_grammar;
    if (!may_call(reply) || escapes_grammar) {
        return take_spelling(reply, spelling);
    }
    TS_TRY(hold(reply, spelling));
    if (found->role == TS_CALL_BEGIN) {
        begin_call(reply, found->format);
    } else {
        reply->place = BEFORE_CALL;
    }
    return TS_OK;
}

/* One that has no meaning where it stands is text. */
static ts_status take_marker(ts_reply *reply, const marker *found) {
    if (found->role == TS_SECTION_BEGIN || found->role == TS_CALL_BEGIN) {
        return take_opening(reply, found);
    }
    const char *spelling = found->format->markers[found->role];
    ts_call_reading *call = &reply->call;
    if (found->format != reply->format) {
        return take_spelling(reply, spelling);
    }
    if (found->role == TS_CALL_MIDDLE && reply->place == IN_CALL && call->after_middle == 0) {
        call->middle = reply->held.bytes - reply->call_start;
        call->after_middle = call->middle + strlen(spelling);
    } else if (found->role != TS_CALL_MIDDLE) {
        TS_TRY(end_calls(reply, true));
        if (reply->place == AFTER_CALL) {
            reply->held.bytes = 0;
            return TS_OK;
        }
    }
    return take_spelling(reply, spelling);
}

static ts_status take_think_marker(ts_reply *reply, bool begins) {
    if (begins && reply->may_think && reply->place == IN_TEXT) {
        set_reasoning(reply, true);
        return TS_OK;
    }
    if (begins || !reply->in_reasoning) {
        return take_spelling(reply, begins ? TS_THINK_BEGIN : TS_THINK_END);
    }
    TS_TRY(end_calls(reply, false));
    reply->held.bytes = reply->place == AFTER_CALL ? 0 : reply->held.bytes;
    TS_TRY(say_held(reply));
    set_reasoning(reply, false);
    return TS_OK;
}

static const marker *find_marker(const ts_reply *reply, int32_t token) {
    for (int i = 0; i < reply->marker_count; i++) {
        if (reply->markers[i].token == token) {
            return &reply->markers[i];
        }
    }
    return NULL;
}

static ts_status take_token(ts_reply *reply, int32_t token, const char *text, size_t bytes) {
    const marker *found = find_marker(reply, token);
    if (found == NULL && token != reply->think_begin && token != reply->think_end) {
        reply->reasoning_tokens += reply->in_reasoning && reply->place == IN_TEXT;
        return take_text(reply, text, bytes);
    }
    /* A marker that is special has no text of its own. Before its text may stand the U+FFFD for a cut character. */
    size_t own_bytes;
    ts_tokenizer_piece(reply->tokenizer, token, &own_bytes);
    TS_TRY(take_text(reply, text, bytes - own_bytes));
    return found != NULL ? take_marker(reply, found) : take_think_marker(reply, token == reply->think_begin);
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

/* The text that is left was cut by a stop string, or stands for an unfinished character. A closing marker that served
 * as a stop has no text, and still closes its call. */
static ts_status take_the_rest(ts_reply *reply) {
    const span *left = reply->spans.bytes == sizeof *left ? reply->spans.data : NULL;
    const marker *stop = left != NULL ? find_marker(reply, left->token) : NULL;
    TS_TRY(take_text(reply, reply->text.data, reply->text.bytes));
    TS_TRY(end_calls(reply, stop != NULL && stop->role == TS_CALL_END));
    reply->spans.bytes = reply->text.bytes = 0;
    reply->over = true;
    TS_TRY(reply->place == BEFORE_CALL ? say_held(reply) : TS_OK);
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

bool ts_reply_next(ts_reply *reply, ts_reply_event *out) {
    if (reply->told_parts == part_count(reply)) {
        return false;
    }
    const ts_reply_part *part = part_at(reply, reply->told_parts);
    *out = (ts_reply_event){.part = part,
                            .index = reply->told_parts,
                            .begins = !reply->told_beginning,
                            .ends = reply->over || reply->told_parts + 1 < part_count(reply),
                            .text = (const char *)part->text.data + reply->told_bytes,
                            .bytes = part->text.bytes - reply->told_bytes};
    reply->told_parts += out->ends;
    reply->told_bytes = out->ends ? 0 : part->text.bytes;
    reply->told_beginning = !out->ends;
    return out->begins || out->ends || out->bytes > 0;
}

ts_reply_summary ts_reply_summarise(const ts_reply *reply) {
    return (ts_reply_summary){reply->parts.data, part_count(reply), reply->call_count, reply->reasoning_tokens};
}
