#include "drafter_svc/api/fields/constraint.h"

#include "common/chat/call_format.h"
#include "common/formats/json_text.h"
#include "drafter_svc/api/fields/unread.h"

static void set_format(ts_request_reader *reader, ts_answer_format wanted, ts_answer_format *format) {
    if (format->kind != TS_FORMAT_NONE) {
        ts_reader_refuse(reader, TS_INVALID, "%s and %s both give the answer a format; send one", format->key,
                         wanted.key);
    } else if (wanted.kind == TS_FORMAT_JSON_SCHEMA && !json_is_object(wanted.value)) {
        ts_reader_refuse(reader, TS_INVALID, "%s must have a schema, which is an object", wanted.key);
    } else if (wanted.kind == TS_FORMAT_REGEX && !json_is_string(wanted.value)) {
        ts_reader_refuse(reader, TS_INVALID, "%s must give its regular expression as a string", wanted.key);
    }
    *format = wanted;
}

void ts_take_format(ts_request_reader *reader, const char *key, const json_t *given, ts_answer_format *format) {
    const json_t *wrapped = ts_member(given, "json_schema");
    if (ts_json_field_is(given, "type", "json_object")) {
        set_format(reader, (ts_answer_format){TS_FORMAT_JSON_OBJECT, NULL, key}, format);
    } else if (ts_json_field_is(given, "type", "json_schema")) {
        const json_t *schema = ts_member(wrapped != NULL ? wrapped : given, "schema");
        set_format(reader, (ts_answer_format){TS_FORMAT_JSON_SCHEMA, schema, key}, format);
    } else if (given != NULL && !ts_json_field_is(given, "type", "text")) {
        ts_reader_refuse(reader, TS_UNSUPPORTED, "%s must be of the type text, json_object or json_schema", key);
    }
}

/* vLLM also takes a schema as a string. */
static void take_guide(ts_request_reader *reader, ts_answer_format wanted, ts_answer_format *format) {
    if (wanted.kind == TS_FORMAT_JSON_SCHEMA && json_is_string(wanted.value) && ts_reader_is_sound(reader)) {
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
        ts_format_kind kind;
    } GUIDES[] = {{"json", "guided_json", TS_FORMAT_JSON_SCHEMA},
                  {"regex", "guided_regex", TS_FORMAT_REGEX},
                  {"choice", "guided_choice", TS_FORMAT_CHOICES},
                  {"json_object", "guided_json_object", TS_FORMAT_JSON_OBJECT}};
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
    int32_t end = ts_call_format_token(request->offer.format, TS_CALL_END, reader->model->tokenizer);
    if (end >= 0) {
        ts_reader_keep(reader, &request->stop_tokens, &end, sizeof end);
        request->generate.stop_token_ids = request->stop_tokens.data;
        request->generate.stop_token_count = request->stop_tokens.bytes / sizeof end;
    }
}

void ts_constrain(ts_request_reader *reader, const ts_constraint *constraint) {
    if (!ts_reader_is_sound(reader) || reader->api->write == NULL) {
        return;
    }
    bool has_format = constraint->format.kind != TS_FORMAT_NONE;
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
    ts_reader_refuse(reader, TS_UNSUPPORTED, "%s: nothing holds the output to a schema", key);
}
