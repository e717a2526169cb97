#include "common/chat/offer.h"

#include "common/chat/edit.h"

enum {
    MAX_SCHEMAS_VISITED = 64 /* for one parameter, since references may form circles */
};

/* One parameter. The tools' names stand one after another in `names`, each with its terminator. */
typedef struct entry {
    size_t tool; /* an offset in `names` */
    unsigned types;
    unsigned key_bytes; /* The key follows, padded to a multiple of this struct. */
} entry;

unsigned ts_json_type_of(const json_t *value) {
    static const unsigned TYPES[] = {
        [JSON_OBJECT] = TS_TYPE_OBJECT,  [JSON_ARRAY] = TS_TYPE_ARRAY, [JSON_STRING] = TS_TYPE_STRING,
        [JSON_INTEGER] = TS_TYPE_NUMBER, [JSON_REAL] = TS_TYPE_NUMBER, [JSON_TRUE] = TS_TYPE_BOOLEAN,
        [JSON_FALSE] = TS_TYPE_BOOLEAN,  [JSON_NULL] = TS_TYPE_NULL};
    return TYPES[json_typeof(value)];
}

static unsigned type_named(const json_t *name) {
    static const struct {
        const char *name;
        unsigned type;
    } NAMED[] = {{"string", TS_TYPE_STRING}, {"number", TS_TYPE_NUMBER},   {"integer", TS_TYPE_NUMBER},
                 {"null", TS_TYPE_NULL},     {"boolean", TS_TYPE_BOOLEAN}, {"array", TS_TYPE_ARRAY},
                 {"object", TS_TYPE_OBJECT}};
    for (size_t i = 0; i < sizeof NAMED / sizeof *NAMED; i++) {
        if (ts_json_is_word(name, NAMED[i].name)) {
            return NAMED[i].type;
        }
    }
    return TS_TYPE_ANY;
}

const json_t *ts_schema_follow(const json_t *reference, const json_t *root) {
    const char *path = json_string_value(reference);
    if (path == NULL || *path++ != '#') {
        return NULL;
    }
    while (*path == '/' && root != NULL) {
        size_t bytes = strcspn(++path, "/");
        root = json_object_getn(root, path, bytes);
        path += bytes;
    }
    return *path == '\0' ? root : NULL;
}

static unsigned union_of(const json_t *list, unsigned (*type_of)(const json_t *)) {
    unsigned types = 0;
    for (size_t i = 0; i < json_array_size(list) && i < MAX_SCHEMAS_VISITED; i++) {
        types |= type_of(json_array_get(list, i));
    }
    return types != 0 ? types : TS_TYPE_ANY;
}

static unsigned types_of(const json_t *schema, const json_t *root, int *visits) {
    if (!json_is_object(schema) || --*visits < 0) {
        return TS_TYPE_ANY;
    }
    const json_t *type = json_object_get(schema, "type");
    const json_t *constant = json_object_get(schema, "const");
    unsigned types = json_is_array(type) ? union_of(type, type_named) : type_named(type);
    types &= union_of(json_object_get(schema, "enum"), ts_json_type_of);
    types &= constant != NULL ? ts_json_type_of(constant) : TS_TYPE_ANY;
    types &= types_of(ts_schema_follow(json_object_get(schema, "$ref"), root), root, visits);
    types &= types_of(json_array_get(json_object_get(schema, "allOf"), 0), root, visits);
    const json_t *choices = json_object_get(schema, json_object_get(schema, "anyOf") != NULL ? "anyOf" : "oneOf");
    unsigned chosen = json_array_size(choices) > 0 ? 0 : TS_TYPE_ANY;
    for (size_t i = 0; i < json_array_size(choices) && chosen != TS_TYPE_ANY; i++) {
        chosen |= types_of(json_array_get(choices, i), root, visits);
    }
    return types & chosen;
}

unsigned ts_schema_types(const json_t *schema, const json_t *root) {
    return types_of(schema, root, &(int){MAX_SCHEMAS_VISITED});
}

static size_t padding_after(size_t key_bytes) {
    return (sizeof(entry) - key_bytes % sizeof(entry)) % sizeof(entry);
}

ts_status ts_tool_offer_add(ts_tool_offer *offer, const json_t *function) {
    const char *name = json_string_value(json_object_get(function, "name"));
    size_t tool = offer->names.bytes;
    TS_TRY(ts_buffer_append(&offer->names, name, strlen(name) + 1));
    const json_t *root = json_object_get(function, "parameters");
    const char *key;
    json_t *schema;
    json_object_foreach(json_object_get(root, "properties"), key, schema) {
        entry added = {tool, ts_schema_types(schema, root), (unsigned)strlen(key)};
        TS_TRY(ts_buffer_append(&offer->entries, &added, sizeof added));
        TS_TRY(ts_buffer_append(&offer->entries, key, added.key_bytes));
        TS_TRY(ts_buffer_append(&offer->entries, &(entry){0}, padding_after(added.key_bytes)));
    }
    return TS_OK;
}

void ts_tool_offer_free(ts_tool_offer *offer) {
    ts_buffer_free(&offer->entries);
    ts_buffer_free(&offer->names);
}

const char *ts_tool_offer_next(const ts_tool_offer *offer, const char *previous) {
    const char *names = offer->names.data;
    size_t at = previous != NULL ? (size_t)(previous - names) + strlen(previous) + 1 : 0;
    return at < offer->names.bytes ? names + at : NULL;
}

const char *ts_tool_offer_find(const ts_tool_offer *offer, const char *name, size_t bytes) {
    const char *tool = ts_tool_offer_next(offer, NULL);
    while (tool != NULL && (strlen(tool) != bytes || memcmp(tool, name, bytes) != 0)) {
        tool = ts_tool_offer_next(offer, tool);
    }
    return tool;
}

unsigned ts_tool_offer_types(const ts_tool_offer *offer, const char *tool, const char *key, size_t key_bytes) {
    const entry *entries = offer->entries.data;
    for (size_t i = 0; i < offer->entries.bytes / sizeof(entry);) {
        const entry *each = &entries[i];
        if ((const char *)offer->names.data + each->tool == tool && each->key_bytes == key_bytes &&
            memcmp(each + 1, key, key_bytes) == 0) {
            return each->types;
        }
        i += 1 + (each->key_bytes + padding_after(each->key_bytes)) / sizeof(entry);
    }
    return TS_TYPE_ANY;
}
