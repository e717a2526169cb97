#include "common/chat/call_grammar.h"

#include "common/chat/rule_writer.h"

static void define_call(ts_rule_writer *writer, const ts_call_rules *rules) {
    const ts_call_format *format = rules->format;
    ts_buffer call = {0};
    if (ts_call_format_token(format, TS_CALL_BEGIN, writer->tokenizer) >= 0) {
        ts_rule_put_token(writer, &call, format->markers[TS_CALL_BEGIN]);
        ts_rule_put(writer, &call, "%s", format->is_bare ? "?" : "");
    }
    const char *separator = "(";
    const char *name;
    json_t *function;
    json_object_foreach((json_t *)rules->functions, name, function) {
        ts_rule_put(writer, &call, "%s", separator);
        separator = "|";
        bool was_sound = writer->status == TS_OK;
        format->put_call(writer, &call, name, function);
        if (was_sound && writer->status != TS_OK) {
            ts_error_set("the strict tool %.80s: %s", name, ts_error_message());
        }
    }
    ts_rule_put(writer, &call, ")");
    ts_rule_put_token(writer, &call, format->markers[TS_CALL_END]);
    ts_rule_define(writer, "call", &call);
}

/* Llama's template takes back only one call to a message. */
static void define_calls(ts_rule_writer *writer, const ts_call_rules *rules) {
    const ts_call_format *format = rules->format;
    ts_buffer calls = {0};
    ts_rule_put_token(writer, &calls, format->markers[TS_SECTION_BEGIN]);
    ts_rule_put(writer, &calls, "call");
    if (!rules->single && !format->is_bare) {
        ts_rule_put(writer, &calls, "(%s call)*", format->markers[TS_SECTION_BEGIN] == NULL ? "\"\\n\"?" : "");
    }
    ts_rule_put_token(writer, &calls, format->markers[TS_SECTION_END]);
    ts_rule_define(writer, "calls", &calls);
}

static void define_start(ts_rule_writer *writer, const ts_call_rules *rules) {
    ts_buffer start = {0};
    if (rules->required) {
        ts_rule_put(writer, &start, "calls");
    } else if (rules->answer != NULL) {
        ts_rule_put(writer, &start, "calls |");
        ts_rule_put_schema(writer, &start, json_incref((json_t *)rules->answer));
    } else if (rules->format->is_bare) {
        ts_rule_put(writer, &start, "calls | /[^{\\n](?s:.*)/");
    } else {
        ts_rule_put(writer, &start, "/(?s:.*)/ (calls %s", rules->single ? ")?" : "/(?s:.*)/)*");
    }
    ts_rule_define(writer, "start", &start);
}

ts_status ts_call_grammar_write(const ts_tokenizer *tokenizer, const ts_call_rules *rules, ts_buffer *out) {
    ts_rule_writer writer = {.tokenizer = tokenizer, .out = out};
    define_start(&writer, rules);
    define_calls(&writer, rules);
    define_call(&writer, rules);
    ts_buffer object = {0};
    ts_rule_put_schema(&writer, &object, json_pack("{ss}", "type", "object"));
    ts_rule_define(&writer, "any_object", &object);
    return writer.status;
}
