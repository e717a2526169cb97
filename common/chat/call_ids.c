#include "common/chat/call_ids.h"

#include "common/base/options.h"
#include "common/chat/edit.h"

#define PREFIX "functions."

enum {
    MAX_INDEX = 1 << 30
};

/* A string that may hold U+0000. One that is absent is empty. */
typedef struct word {
    const char *text;
    size_t bytes;
} word;

static word word_at(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return (word){json_is_string(value) ? json_string_value(value) : "", json_string_length(value)};
}

static int index_of(word id, word name, int fallback) {
    size_t colon = strlen(PREFIX) + name.bytes;
    uint64_t index;
    bool is_numbered = id.bytes > colon && memcmp(id.text, PREFIX, strlen(PREFIX)) == 0 &&
                       memcmp(id.text + strlen(PREFIX), name.text, name.bytes) == 0 && id.text[colon] == ':' &&
                       ts_parse_decimal(id.text + colon + 1, id.bytes - colon - 1, MAX_INDEX, &index);
    return is_numbered ? (int)index : fallback;
}

/* NULL if memory runs out. */
static json_t *make_id(word name, int index) {
    char number[16];
    snprintf(number, sizeof number, ":%d", index);
    return json_pack("s+%+", PREFIX, name.text, name.bytes, number);
}

/* Calls of one message may share an id, or have none. Their results then count in order. */
typedef struct numbering {
    json_t *new_ids; /* from an old id to a list of new ones */
    json_t *taken;   /* from an old id to how many results have named it */
    int next_index;
} numbering;

static ts_status store(json_t *object, word key, json_t *value) {
    return json_object_setn_new(object, key.text, key.bytes, value) == 0 ? TS_OK : ts_json_made(NULL);
}

static ts_status number_call(numbering *self, json_t *call) {
    word name = word_at(json_object_get(call, "function"), "name");
    word id = word_at(call, "id");
    int index = index_of(id, name, self->next_index);
    self->next_index = index >= self->next_index ? index + 1 : self->next_index;
    if (json_object_getn(self->new_ids, id.text, id.bytes) == NULL) {
        TS_TRY(store(self->new_ids, id, json_array()));
    }
    json_t *numbered = make_id(name, index);
    TS_TRY(ts_json_push(json_object_getn(self->new_ids, id.text, id.bytes), numbered));
    return ts_json_set(call, "id", json_incref(numbered));
}

static ts_status number_result(numbering *self, json_t *message) {
    word id = word_at(message, "tool_call_id");
    const json_t *new_ids = json_object_getn(self->new_ids, id.text, id.bytes);
    if (new_ids == NULL) {
        return TS_OK;
    }
    size_t taken = (size_t)json_integer_value(json_object_getn(self->taken, id.text, id.bytes));
    TS_TRY(store(self->taken, id, json_integer((json_int_t)taken + 1)));
    return ts_json_set(message, "tool_call_id", json_incref(json_array_get(new_ids, taken % json_array_size(new_ids))));
}

static ts_status number_message(numbering *self, json_t *message) {
    const json_t *calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        word id = word_at(json_array_get(calls, i), "id");
        json_object_deln(self->new_ids, id.text, id.bytes);
        json_object_deln(self->taken, id.text, id.bytes);
    }
    for (size_t i = 0; i < json_array_size(calls); i++) {
        TS_TRY(number_call(self, json_array_get(calls, i)));
    }
    return ts_json_field_is(message, "role", "tool") ? number_result(self, message) : TS_OK;
}

ts_status ts_chat_number_calls(json_t *messages, int *next_index) {
    numbering self = {.new_ids = json_object(), .taken = json_object()};
    ts_status status = ts_json_made(self.new_ids != NULL ? self.taken : NULL);
    for (size_t i = 0; status == TS_OK && i < json_array_size(messages); i++) {
        status = number_message(&self, json_array_get(messages, i));
    }
    json_decref(self.new_ids);
    json_decref(self.taken);
    *next_index = self.next_index;
    return status;
}
