#include "drafter_svc/api/fields/constraint.h"

#include "common/chat/call_grammar.h"
#include "common/formats/json_text.h"
#include "drafter_svc/api/fields/unread.h"
#include "drafter_svc/api/prompt.h"

static void set_format(ts_request_reader *reader, ts_answer_format wanted, ts_answer_format *format) {
    if (format->kind != TS_GRAMMAR_NONE) {
        ts_reader_refuse(reader, TS_INVALID, "%s and %s both give the answer a format; send one", format->key,
                         wanted.key);
    } else if (wanted.kind == TS_GRAMMAR_JSON_SCHEMA && !json_is_object(wanted.value)) {
        ts_reader_refuse(reader, TS_INVALID, "%s must have a schema, which is an object", wanted.key);
    } else if (wanted.kind == TS_GRAMMAR_REGEX && !json_is_string(wanted.value)) {
        ts_reader_refuse(reader, TS_INVALID, "%s must give its regular expression as a string", wanted.key);
    }
    *format = wanted;
}

void ts_take_format(ts_request_reader *reader, const char *key, const json_t *given, ts_answer_format *format) {
    const json_t *wrapped = ts_member(given, "json_schema");
    if (ts_json_field_is(given, "type", "json_object")) {
        set_format(reader, (ts_answer_format){TS_GRAMMAR_JSON_OBJECT, NULL, key}, format);
    } else if (ts_json_field_is(given, "type", "json_schema")) {
        const json_t *schema = ts_member(wrapped != NULL ? wrapped : given, "schema");
        set_format(reader, (ts_answer_format){TS_GRAMMAR_JSON_SCHEMA, schema, key}, format);
    } else if (given != NULL && !ts_json_field_is(given, "type", "text")) {
        ts_reader_refuse(reader, TS_UNSUPPORTED, "%s must be of the type text, json_object or json_schema", key);
    }
}

/* vLLM also takes a schema as a string. */
static void take_guide(ts_request_reader *reader, ts_answer_format wanted, ts_answer_format *format) {
    if (wanted.kind == TS_GRAMMAR_JSON_SCHEMA && json_is_string(wanted.value) && ts_reader_is_sound(reader)) {
        json_t *schema;
        ts_reader_note(reader,
                       ts_client_json_parse_exact(json_string_value(wanted.value), json_string_length(wanted.value),
                                                  wanted.key, &reader->usage, &schema));
        wanted.value = ts_reader_own(reader, schema);
    }
    if (wanted.value != NULL && !json_is_false(wanted.value)) {
        set_format(reader, wanted, format);
    }
}

void ts_read_guides(ts_request_reader *reader, ts_answer_format *format) {
    static const char KEY[] = "structured_outputs";
    static const struct {
        const char *member, *older_key;
        ts_grammar_kind kind;
    } GUIDES[] = {{"json", "guided_json", TS_GRAMMAR_JSON_SCHEMA},
                  {"regex", "guided_regex", TS_GRAMMAR_REGEX},
                  {"choice", "guided_choice", TS_GRAMMAR_CHOICES},
                  {"json_object", "guided_json_object", TS_GRAMMAR_JSON_OBJECT}};
    for (size_t i = 0; i < sizeof GUIDES / sizeof *GUIDES; i++) {
        const json_t *value = ts_member(ts_reader_object(reader, KEY).object, GUIDES[i].member);
        take_guide(reader, (ts_answer_format){GUIDES[i].kind, value, KEY}, format);
        value = ts_reader_value(reader, GUIDES[i].older_key);
        take_guide(reader, (ts_answer_format){GUIDES[i].kind, value, GUIDES[i].older_key}, format);
    }
    ts_refuse_other_members(reader, KEY, (const char *[]){"json", "regex", "choice", "json_object", NULL});
}

static bool has_strict_tool(const json_t *functions) {
    const char *name;
    json_t *function;
    json_object_foreach((json_t *)functions, name, function) {
        if (json_is_true(json_object_get(function, "strict"))) {
            return true;
        }
    }
    return false;
}

/* A limit of one call needs no masks: the output ends with the first. */
static void stop_after_a_call(ts_request_reader *reader) {
    ts_http_request *request = reader->request;
    const char *stop = request->offer.format->call_stop;
    if (stop != NULL && request->generate.stop_count < TS_MAX_STOP_STRINGS) {
        ts_reader_keep(reader, &request->stops, &(ts_rpc_text){stop, strlen(stop)}, sizeof(ts_rpc_text));
        request->generate.stops = request->stops.data;
        request->generate.stop_count = request->stops.bytes / sizeof(ts_rpc_text);
    }
}

static ts_reasoning_gate gate_of(const ts_request_reader *reader, bool may_think) {
    const ts_http_request *request = reader->request;
    const ts_tokenizer *tokenizer = reader->model->tokenizer;
    const ts_call_format *calls = request->offer.format;
    ts_reasoning_gate gate =
        ts_prompt_gate(tokenizer, request->generate.in_reasoning, may_think && !request->after_reasoning);
    if (calls != NULL) {
        ts_call_marker first = calls->markers[TS_SECTION_BEGIN] != NULL ? TS_SECTION_BEGIN : TS_CALL_BEGIN;
        gate.call_token = ts_call_format_token(calls, first, tokenizer);
    }
    return gate;
}

static void write_format(ts_request_reader *reader, ts_answer_format format) {
    ts_json_writer json = {0};
    if (format.kind == TS_GRAMMAR_REGEX) {
        ts_json_put_bytes(&json, json_string_value(format.value), json_string_length(format.value));
    } else if (format.kind != TS_GRAMMAR_JSON_OBJECT) {
        ts_json_put_value(&json, format.value);
    }
    reader->request->grammar_text = json.text;
    if (json.failed) {
        ts_reader_refuse(reader, TS_EXHAUSTED, "out of memory");
    }
}

static void write_calls(ts_request_reader *reader, const ts_constraint *constraint) {
    ts_answer_format format = constraint->format;
    ts_call_rules rules = {.format = reader->request->offer.format,
                           .functions = constraint->functions,
                           .required = constraint->requires_call,
                           .single = reader->request->offer.single,
                           .answer = format.value};
    if (format.kind == TS_GRAMMAR_JSON_OBJECT) {
        rules.answer = ts_reader_own(reader, json_pack("{ss}", "type", "object"));
    } else if (format.kind != TS_GRAMMAR_NONE && format.kind != TS_GRAMMAR_JSON_SCHEMA) {
        ts_reader_refuse(reader, TS_UNSUPPORTED, "%s can go with tools only as a JSON format", format.key);
    }
    if (ts_reader_is_sound(reader)) {
        ts_reader_note(reader, ts_call_grammar_write(reader->model->tokenizer, &rules, &reader->request->grammar_text));
    }
}

void ts_constrain(ts_request_reader *reader, const ts_constraint *constraint) {
    if (!ts_reader_is_sound(reader) || reader->api->write == NULL) {
        return;
    }
    bool has_format = constraint->format.kind != TS_GRAMMAR_NONE;
    bool is_strict = has_strict_tool(constraint->functions);
    if (!has_format && !is_strict && !constraint->requires_call && !constraint->narrows_tools) {
        if (reader->request->offer.single) {
            stop_after_a_call(reader);
        }
        return;
    }
    const char *key = ts_reader_field(reader, has_format  ? constraint->format.key
                                              : is_strict ? "tools"
                                                          : "tool_choice");
    bool has_tools = json_object_size(constraint->functions) > 0;
    if (constraint->continues && has_format) {
        ts_reader_refuse(reader, TS_UNSUPPORTED, "%s cannot hold a message that has been begun", key);
    } else if (has_tools) {
        write_calls(reader, constraint);
    } else {
        write_format(reader, constraint->format);
    }
    ts_http_request *request = reader->request;
    request->offer.has_grammar = true;
    request->grammar_key = has_format && is_strict ? "the format or a strict tool" : key;
    request->generate.grammar_source = (ts_grammar_source){
        has_tools ? TS_GRAMMAR_LARK : constraint->format.kind, request->grammar_text.data, request->grammar_text.bytes,
        request->generate.is_chat ? gate_of(reader, constraint->may_think) : (ts_reasoning_gate){0}};
}
