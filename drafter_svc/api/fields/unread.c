#include "drafter_svc/api/fields/unread.h"

#include "common/base/affixes.h"

/* They label a request, or say where and how it is to be run, cached or kept. None could change the answer. */
static const char *const IDLE[] = {"user",
                                   "metadata",
                                   "client_metadata",
                                   "safety_identifier",
                                   "request_id",
                                   "store",
                                   "storage_routing",
                                   "service_tier",
                                   "speed",
                                   "priority",
                                   "inference_geo",
                                   "diagnostics",
                                   "prompt_cache_key",
                                   "prompt_cache_retention",
                                   "prompt_cache_options",
                                   "cache_control",
                                   "max_tool_calls", /* It counts only built-in tools. */
                                   NULL};

/* Options that are not supported, with the JSON of a value that asks for nothing. One may have several rows. */
static const struct {
    const char *key, *value;
} NEUTRAL[] = {
    {"n", "1"},
    {"best_of", "1"},
    {"echo", "false"},
    {"suffix", "\"\""},
    {"top_logprobs", "0"},
    {"modalities", "[\"text\"]"},
    {"verbosity", "\"medium\""},
    {"functions", "[]"},
    {"function_call", "\"none\""},
    {"function_call", "\"auto\""},
    {"audio", "null"},
    {"web_search_options", "null"},
    {"background", "false"},
    {"context_management", "[]"},
    {"context_management", "{\"edits\": []}"},
    {"context_management", "{\"edits\": [{\"type\": \"clear_thinking_20251015\", \"keep\": \"all\"}]}"},
    {"mcp_servers", "[]"},
    /* Other servers' own. */
    {"length_penalty", "1"},
    {"use_beam_search", "false"},
    {"skip_special_tokens", "true"},
    {"add_special_tokens", "false"},
    {"include_stop_str_in_output", "false"},
    {"add_generation_prompt", "true"},
    {"continue_final_message", "false"},
    {"reasoning_effort", "null"},
};

static bool equals(const json_t *value, const char *text) {
    json_t *other = json_loads(text, JSON_DECODE_ANY, NULL);
    bool same = json_is_number(value) && json_is_number(other) ? json_number_value(value) == json_number_value(other)
                                                               : json_equal(value, other);
    json_decref(other);
    return same;
}

static void judge(ts_request_reader *reader, const char *key, const json_t *value) {
    const char *neutral = NULL;
    for (size_t i = 0; i < sizeof NEUTRAL / sizeof *NEUTRAL; i++) {
        if (strcmp(key, NEUTRAL[i].key) == 0) {
            neutral = neutral != NULL ? neutral : NEUTRAL[i].value;
            if (equals(value, NEUTRAL[i].value)) {
                return;
            }
        }
    }
    reader->request->param_is_unknown = neutral == NULL;
    if (neutral != NULL) {
        ts_reader_refuse(reader, TS_UNSUPPORTED, "%s is not supported; leave it out, or send %s", key, neutral);
    } else {
        ts_reader_refuse(reader, TS_UNSUPPORTED, "%.80s is not a supported field of %s", key, reader->api->noun);
    }
}

void ts_refuse_unread(ts_request_reader *reader) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)reader->fields.object, key, value) {
        if (json_object_get(reader->unread, key) != NULL && ts_reader_value(reader, key) != NULL &&
            !ts_is_among(key, IDLE)) {
            judge(reader, key, value);
        }
    }
}

void ts_refuse_other_members(ts_request_reader *reader, const char *key, const char *const *known) {
    json_t *object = (json_t *)ts_reader_object(reader, key).object;
    const char *member;
    json_t *value;
    json_object_foreach(object, member, value) {
        if (!ts_is_among(member, known) && !json_is_null(value) && !json_is_false(value)) {
            ts_reader_refuse(reader, TS_UNSUPPORTED, "%s.%.80s is not supported", key, member);
        }
    }
}
