/* The tools that a request offers, reduced to what reading the reply needs: their names, and the JSON types of their
 * parameters. It outlasts the request's parsed form, which can be a hundred times its size. */
#ifndef TS_COMMON_CHAT_OFFER_H
#define TS_COMMON_CHAT_OFFER_H

#include "common/base/buffer.h"

#include <jansson.h>
#include <stdbool.h>

/* Sets of JSON types. */
enum {
    TS_TYPE_STRING = 1 << 0,
    TS_TYPE_NUMBER = 1 << 1,
    TS_TYPE_BOOLEAN = 1 << 2,
    TS_TYPE_NULL = 1 << 3,
    TS_TYPE_ARRAY = 1 << 4,
    TS_TYPE_OBJECT = 1 << 5,
    TS_TYPE_ANY = (1 << 6) - 1,
};

/* A zeroed one offers nothing, so that a call in the reply is content. */
typedef struct ts_tool_offer {
    const struct ts_call_format *format; /* the one that the model's template writes */
    bool single;                         /* any call after the first is content */
    bool has_grammar; /* Inside reasoning, only the marker at which that takes over can then begin a call. */
    int next_index;   /* the first that no id in the conversation has, for numbered calls */
    ts_buffer entries, names;
} ts_tool_offer;

/* `function` is a tool's, in OpenAI's shape, and has a name. */
ts_status ts_tool_offer_add(ts_tool_offer *offer, const json_t *function);
void ts_tool_offer_free(ts_tool_offer *offer);

/* These give the offer's own copy of a tool's name, or NULL: the tool with exactly this name, and the one after
 * `previous`, which is NULL at first. */
const char *ts_tool_offer_find(const ts_tool_offer *offer, const char *name, size_t bytes);
const char *ts_tool_offer_next(const ts_tool_offer *offer, const char *previous);

/* The types that a parameter may have: all of them, if its schema does not say. `tool` is the offer's own copy. */
unsigned ts_tool_offer_types(const ts_tool_offer *offer, const char *tool, const char *key, size_t key_bytes);

/* The same for a part of the schema `root`. */
unsigned ts_schema_types(const json_t *schema, const json_t *root);

/* What a reference such as "#/$defs/Name" points to, or NULL. */
const json_t *ts_schema_follow(const json_t *reference, const json_t *root);

unsigned ts_json_type_of(const json_t *value);

#endif
