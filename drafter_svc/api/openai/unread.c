/* The fields that clients send and that nothing here acts on. */
#include "drafter_svc/api/openai/reader.h"

#include <string.h>

/* They label a request for its sender's records, and could not change the answer. */
static const char *const LABELS[] = {"user", "metadata", "safety_identifier", "prompt_cache_key"};

/* Options that are not supported, with the JSON of a value that asks for nothing. One may have several rows. */
static const struct {
    const char *key, *value;
} NEUTRAL[] = {
    {"n", "1"},
    {"best_of", "1"},
    {"echo", "false"},
    {"suffix", "\"\""},
    {"response_format", "{\"type\": \"text\"}"},
    {"modalities", "[\"text\"]"},
    {"store", "false"},
    {"service_tier", "\"auto\""},
    {"service_tier", "\"default\""},
    {"verbosity", "\"medium\""},
    {"functions", "[]"},
    {"function_call", "\"none\""},
    {"function_call", "\"auto\""},
    {"audio", "null"},
    {"prediction", "null"},
    {"reasoning_effort", "null"},
    {"web_search_options", "null"},
    /* Other servers' own. */
    {"min_tokens", "0"},
    {"length_penalty", "1"},
    {"use_beam_search", "false"},
    {"skip_special_tokens", "true"},
    {"add_special_tokens", "false"},
    {"include_stop_str_in_output", "false"},
    {"add_generation_prompt", "true"},
    {"continue_final_message", "false"},
};

static bool equals(const json_t *value, const char *text) {
    json_t *other = json_loads(text, JSON_DECODE_ANY, NULL);
    bool same = json_is_number(value) && json_is_number(other) ? json_number_value(value) == json_number_value(other)
                                                               : json_equal(value, other);
    json_decref(other);
    return same;
}

static void judge(ts_request_reader *reader, const char *noun, const char *key, const json_t *value) {
    for (size_t i = 0; i < sizeof LABELS / sizeof *LABELS; i++) {
        if (strcmp(key, LABELS[i]) == 0) {
            return;
        }
    }
    const char *neutral = NULL;
    for (size_t i = 0; i < sizeof NEUTRAL / sizeof *NEUTRAL; i++) {
        if (strcmp(key, NEUTRAL[i].key) == 0) {
            neutral = neutral != NULL ? neutral : NEUTRAL[i].value;
            if (equals(value, NEUTRAL[i].value)) {
                return;
            }
        }
    }
    if (neutral != NULL) {
        ts_json_refuse(reader->fields, TS_UNSUPPORTED, "%s is not supported; leave it out, or send %s", key, neutral);
    } else {
        ts_json_refuse(reader->fields, TS_UNSUPPORTED, "%.80s is not a supported field of a %s", key, noun);
    }
}

void ts_reader_refuse_unread(ts_request_reader *reader, const char *noun) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)reader->fields.object, key, value) {
        if (json_object_get(reader->unread, key) != NULL && ts_reader_value(reader, key) != NULL) {
            judge(reader, noun, key, value);
        }
    }
}
