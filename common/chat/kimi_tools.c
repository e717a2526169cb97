#include "common/chat/kimi_tools.h"

#include "common/chat/edit.h"
#include "common/jinja/jinja.h"

#include <stdlib.h>

enum {
    MAX_DEPTH = 32 /* of schemas within schemas; it bounds the indentation too */
};

/* Keeps its first failure, and writes nothing after it. */
typedef struct writer {
    ts_buffer *out;
    ts_status status;
    int depth;
    const json_t *definitions; /* the function's $defs */
    bool refers_to_itself;
} writer;

json_t *ts_kimi_sort_keys(const json_t *value) {
    char *text = json_dumps(value, JSON_SORT_KEYS | JSON_COMPACT);
    json_t *sorted = text != NULL ? json_loads(text, JSON_ALLOW_NUL, NULL) : NULL;
    free(text);
    return sorted;
}

static void require(writer *to, bool condition) {
    if (!condition && to->status == TS_OK) {
        to->status = TS_FAIL(TS_UNSUPPORTED, "a tool's schema has no spelling in Kimi's declarations");
    }
}

static void put_bytes(writer *to, const char *text, size_t bytes) {
    to->status = to->status == TS_OK ? ts_buffer_append(to->out, text, bytes) : to->status;
}

static void put(writer *to, const char *text) {
    put_bytes(to, text, strlen(text));
}

static void put_indented(writer *to, int level, const char *text) {
    for (int i = 0; i < level; i++) {
        put(to, "  ");
    }
    put(to, text);
}

/* In Python's spelling. A string is bare unless it is to be JSON. */
static void put_value(writer *to, const json_t *value, bool strings_as_json) {
    if (json_is_string(value) && !strings_as_json) {
        put_bytes(to, json_string_value(value), json_string_length(value));
    } else if (json_is_boolean(value) || json_is_null(value)) {
        put(to, json_is_null(value) ? "None" : json_is_true(value) ? "True" : "False");
    } else if (to->status == TS_OK) {
        to->status = ts_jinja_write_json(value, to->out);
    }
}

static void put_description(writer *to, const json_t *owner, int level) {
    const json_t *description = json_object_get(owner, "description");
    const char *text = json_string_value(description);
    size_t bytes = json_string_length(description);
    for (size_t start = 0, end = 0; end < bytes; start = end + 1) {
        const char *line_break = memchr(text + start, '\n', bytes - start);
        end = line_break != NULL ? (size_t)(line_break - text) : bytes;
        if (end > start) {
            put_indented(to, level, "// ");
            put_bytes(to, text + start, end - start);
        }
        put(to, "\n");
    }
}

/* The schema's type, unless a keyword that goes before it decides its spelling. */
static const json_t *deciding_type(const json_t *schema) {
    bool outranked =
        json_object_get(schema, "$ref") || json_object_get(schema, "anyOf") || json_object_get(schema, "enum");
    return outranked ? NULL : json_object_get(schema, "type");
}

/* The comment lines for a schema's description and limits. */
static void put_comments(writer *to, const json_t *schema, int level) {
    static const struct {
        const char *type, *key;
    } LIMITS[] = {{"string", "maxLength"}, {"string", "minLength"}, {"string", "pattern"},
                  {"number", "maximum"},   {"number", "minimum"},   {"integer", "maximum"},
                  {"integer", "minimum"},  {"array", "maxItems"},   {"array", "minItems"}};
    put_description(to, schema, level);
    int written = 0;
    for (size_t i = 0; i < sizeof LIMITS / sizeof *LIMITS; i++) {
        const json_t *limit = json_object_get(schema, LIMITS[i].key);
        if (limit != NULL && ts_json_is_word(deciding_type(schema), LIMITS[i].type)) {
            put_indented(to, written == 0 ? level : 0, written == 0 ? "// " : ", ");
            put(to, LIMITS[i].key);
            put(to, ": ");
            put_value(to, limit, false);
            written++;
        }
    }
    put(to, written > 0 ? "\n" : "");
}

static void put_type(writer *to, const json_t *schema, int level);

static void put_field(writer *to, const char *name, const json_t *schema, bool optional, int level) {
    put_comments(to, schema, level);
    const json_t *fallback = json_object_get(schema, "default");
    if (fallback != NULL && !json_is_null(fallback)) {
        put_indented(to, level, "// Default: ");
        put_value(to, fallback, true);
        put(to, "\n");
    }
    put_indented(to, level, name);
    put(to, optional ? "?: " : ": ");
    put_type(to, schema, level);
}

/* The required names, as the keys of a new object. */
static json_t *required_names(writer *to, const json_t *schema) {
    const json_t *list = json_object_get(schema, "required");
    json_t *names = json_object();
    for (size_t i = 0; to->status == TS_OK && i < json_array_size(list); i++) {
        const char *name = json_string_value(json_array_get(list, i));
        to->status = name != NULL ? ts_json_set(names, name, json_true()) : TS_OK;
    }
    return names;
}

/* The interface for a schema that refers to itself has its fields in plain order, and no others. */
static void put_object(writer *to, const json_t *schema, int level, bool is_own_interface) {
    json_t *required = required_names(to, schema);
    int written = 0;
    put(to, "{");
    for (int pass = 0; pass < 2; pass++) {
        const char *name;
        json_t *field;
        json_object_foreach(json_object_get(schema, "properties"), name, field) {
            bool optional = json_object_get(required, name) == NULL;
            if (pass == (optional && !is_own_interface)) {
                put(to, written++ > 0 ? ",\n" : "\n");
                put_field(to, name, field, optional, level + 1);
            }
        }
    }
    json_decref(required);
    const json_t *others = json_object_get(schema, "additionalProperties");
    if (others != NULL && !json_is_null(others) && !is_own_interface) {
        put(to, written++ > 0 ? ",\n" : "\n");
        put_indented(to, level + 1, "[k: string]: ");
        if (json_is_false(others)) {
            put(to, "never");
        } else {
            put_type(to, others, level + 1);
        }
    }
    put(to, written > 0 ? "\n" : "");
    put_indented(to, written > 0 ? level : 0, "}");
}

static void put_array(writer *to, const json_t *schema, int level) {
    const json_t *item = json_object_get(schema, "items");
    item = json_object_size(item) > 0 || json_array_size(item) > 0 ? item : json_true();
    put(to, "Array<\n");
    size_t before = to->out->bytes;
    put_comments(to, item, level + 1);
    bool spread = to->out->bytes > before;
    to->out->bytes -= !spread && to->status == TS_OK; /* the line break */
    put_indented(to, spread ? level + 1 : 0, "");
    put_type(to, item, level + spread);
    put(to, spread ? "\n" : "");
    put_indented(to, spread ? level : 0, ">");
}

static void put_reference(writer *to, const json_t *reference) {
    static const char PREFIX[] = "#/$defs/";
    const char *path = json_string_value(reference);
    if (ts_json_is_word(reference, "#")) {
        to->refers_to_itself = true;
        put(to, "parameters");
    } else if (path != NULL && strncmp(path, PREFIX, strlen(PREFIX)) == 0) {
        require(to, json_object_get(to->definitions, strrchr(path, '/') + 1) != NULL);
        put(to, strrchr(path, '/') + 1);
    } else {
        require(to, false);
    }
}

static void put_choices(writer *to, const json_t *list, int level, void (*put_choice)(writer *, const json_t *, int)) {
    require(to, json_is_array(list));
    for (size_t i = 0; i < json_array_size(list); i++) {
        put(to, i > 0 ? " | " : "");
        put_choice(to, json_array_get(list, i), level);
    }
}

static void put_constant(writer *to, const json_t *value, int level) {
    (void)level;
    put(to, json_is_string(value) ? "\"" : "");
    put_value(to, value, false);
    put(to, json_is_string(value) ? "\"" : "");
}

static void put_type_name(writer *to, const json_t *name, int level) {
    (void)level;
    require(to, json_is_string(name));
    put(to, ts_json_is_word(name, "integer")  ? "number"
            : ts_json_is_word(name, "object") ? "{}"
            : ts_json_is_word(name, "array")  ? "Array<any>"
            : json_is_string(name)            ? json_string_value(name)
                                              : "");
}

static void put_type(writer *to, const json_t *schema, int level) {
    require(to, to->depth < MAX_DEPTH);
    if (to->status != TS_OK) {
        return;
    }
    to->depth++;
    const json_t *type = json_object_get(schema, "type");
    if (json_is_boolean(schema) || (json_is_object(schema) && json_object_size(schema) == 0)) {
        put(to, json_is_false(schema) ? "null" : "any");
    } else if (json_object_get(schema, "$ref") != NULL) {
        put_reference(to, json_object_get(schema, "$ref"));
    } else if (json_object_get(schema, "anyOf") != NULL) {
        put_choices(to, json_object_get(schema, "anyOf"), level, put_type);
    } else if (json_object_get(schema, "enum") != NULL) {
        put_choices(to, json_object_get(schema, "enum"), level, put_constant);
    } else if (json_is_array(type)) {
        put_choices(to, type, level, put_type_name);
    } else if (ts_json_is_word(type, "object")) {
        put_object(to, schema, level, false);
    } else if (ts_json_is_word(type, "array")) {
        put_array(to, schema, level);
    } else {
        put_type_name(to, type, level);
    }
    to->depth--;
}

static void put_function(writer *to, const json_t *function) {
    const json_t *parameters = json_object_get(function, "parameters");
    to->definitions = json_object_get(parameters, "$defs");
    to->refers_to_itself = false;
    /* A trial shows whether the parameters need an interface of their own. */
    size_t start = to->out->bytes;
    put_object(to, parameters, 0, false);
    to->out->bytes = start;
    bool has_interface = to->refers_to_itself;
    if (has_interface) {
        put(to, "interface parameters ");
        put_object(to, parameters, 0, true);
        put(to, "\n");
    }
    const char *name;
    json_t *definition;
    json_object_foreach((json_t *)to->definitions, name, definition) {
        put_description(to, definition, 0);
        put(to, "interface ");
        put(to, name);
        put(to, " ");
        put_type(to, definition, 0);
        put(to, "\n");
    }
    put_description(to, function, 0);
    put(to, "type ");
    put_value(to, json_object_get(function, "name"), false);
    put(to, " = (_: ");
    if (has_interface) {
        put(to, "parameters");
    } else {
        put_object(to, parameters, 0, false);
    }
    put(to, ") => any;\n");
}

ts_status ts_kimi_declare_tools(const json_t *tools, ts_buffer *out) {
    writer to = {.out = out};
    put(&to, "# Tools\n\n## functions\nnamespace functions {\n");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        put_function(&to, json_object_get(json_array_get(tools, i), "function"));
    }
    put(&to, "}\n");
    return to.status;
}
