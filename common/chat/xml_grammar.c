#include "common/chat/xml_grammar.h"

#include "common/chat/edit.h"
#include "common/chat/offer.h"
#include "common/grammar/source.h"

#define VALUE_END "\"\\n</parameter>\\n\""
/* Any text that holds none of the tags at which the reader ends a value. */
#define PLAIN_TEXT "/(?s:.*)/ & ~/(?s:.*)(<\\x2fparameter>|\\n<parameter=|\\n<\\x2ffunction>)(?s:.*)/"

enum {
    MAX_ALTERNATIVES = 64, /* for one parameter */
};

typedef struct tool {
    ts_rule_writer *writer;
    const json_t *root;
    unsigned types; /* of the parameter at hand, as the reader finds them */
    int alternatives;
} tool;

static void refuse(const tool *self, const char *keyword, const char *where) {
    if (self->writer->status == TS_OK) {
        self->writer->status = TS_FAIL(TS_INVALID, "%s cannot be enforced %s in this model's calls", keyword, where);
    }
}

/* NULL ends the keywords. */
static void refuse_any(const tool *self, const json_t *schema, const char *const *keywords, const char *where) {
    for (; *keywords != NULL; keywords++) {
        if (json_object_get(schema, *keywords) != NULL) {
            refuse(self, *keywords, where);
        }
    }
}

static void put_literals(tool *self, ts_buffer *lexeme, const json_t *list) {
    const char *separator = "& (";
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *choice = json_array_get(list, i);
        if (json_is_string(choice)) {
            ts_rule_put(self->writer, lexeme, "%s", separator);
            ts_rule_put_text(self->writer, lexeme, json_string_value(choice), json_string_length(choice));
            separator = "|";
        }
    }
    ts_rule_put(self->writer, lexeme, "%s", separator[0] == '|' ? ")" : "");
}

/* The closing tag is part of the lexeme, since the lexer never gives back what it has taken. */
static void put_string(tool *self, ts_buffer *body, const json_t *schema) {
    refuse_any(self, schema, (const char *[]){"pattern", "format", "allOf", "oneOf", "not", "if", NULL},
               "on a parameter that is a string");
    ts_buffer lexeme = {0};
    ts_rule_put(self->writer, &lexeme, "(" PLAIN_TEXT);
    put_literals(self, &lexeme, json_object_get(schema, "enum"));
    json_t *constant = json_pack("[O*]", json_object_get(schema, "const"));
    put_literals(self, &lexeme, constant);
    json_decref(constant);
    const json_t *most = json_object_get(schema, "maxLength");
    double fewest = json_number_value(json_object_get(schema, "minLength"));
    if (json_is_number(most)) {
        ts_rule_put(self->writer, &lexeme, "& /(?s:.){%.0f,%.0f}/", fewest, json_number_value(most));
    } else if (fewest > 0) {
        ts_rule_put(self->writer, &lexeme, "& /(?s:.){%.0f,}/", fewest);
    }
    /* The reader would take these for a value of another type, which has rules of its own. */
    if ((self->types & (TS_TYPE_NUMBER | TS_TYPE_ARRAY | TS_TYPE_OBJECT)) != 0) {
        ts_rule_put(self->writer, &lexeme, "& ~/\\s*([-+.0-9eE]+|[\\[{](?s:.*)[\\]}])\\s*/");
    }
    ts_rule_put(self->writer, &lexeme, ") " VALUE_END);
    ts_rule_put_rule(self->writer, body, &lexeme, true);
}

static bool has_reference(const json_t *value, bool to_definitions) {
    const char *target = json_string_value(json_object_get(value, "$ref"));
    bool found = target != NULL &&
                 (strncmp(target, "#/$defs/", 8) == 0 || strncmp(target, "#/definitions/", 14) == 0) == to_definitions;
    for (size_t i = 0; i < json_array_size(value) && !found; i++) {
        found = has_reference(json_array_get(value, i), to_definitions);
    }
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        found = found || has_reference(member, to_definitions);
    }
    return found;
}

/* The schema without its strings, and with the definitions that it may refer to. */
static ts_status stand_alone(const tool *self, const json_t *schema, unsigned types, json_t *out) {
    TS_TRY(ts_json_made(out));
    static const char *const DEFINITIONS[] = {"$defs", "definitions"};
    for (size_t i = 0; i < sizeof DEFINITIONS / sizeof *DEFINITIONS; i++) {
        json_t *definitions = json_object_get(self->root, DEFINITIONS[i]);
        if (definitions != NULL && has_reference(schema, true)) {
            TS_TRY(ts_json_set(out, DEFINITIONS[i], json_incref(definitions)));
        }
    }
    if ((types & TS_TYPE_STRING) == 0) {
        return TS_OK;
    }
    const json_t *given = json_object_get(schema, "type");
    json_t *others =
        json_is_array(given) ? json_array() : json_pack("[sssss]", "number", "boolean", "null", "array", "object");
    TS_TRY(ts_json_set(out, "type", others));
    for (size_t i = 0; i < json_array_size(given); i++) {
        json_t *type = json_array_get(given, i);
        TS_TRY(ts_json_is_word(type, "string") ? TS_OK : ts_json_push(others, json_incref(type)));
    }
    return TS_OK;
}

static void put_json(tool *self, ts_buffer *body, const json_t *schema, unsigned types) {
    json_t *own = json_is_object(schema) ? json_copy((json_t *)schema) : json_object();
    ts_rule_writer *writer = self->writer;
    writer->status = writer->status == TS_OK ? stand_alone(self, schema, types, own) : writer->status;
    ts_rule_put_schema(writer, body, own);
    ts_rule_put(writer, body, VALUE_END);
}

static void put_value(tool *self, ts_buffer *body, const json_t *schema) {
    static const char *const NARROWING[] = {"type",
                                            "enum",
                                            "const",
                                            "minLength",
                                            "maxLength",
                                            "pattern",
                                            "format",
                                            "minimum",
                                            "maximum",
                                            "exclusiveMinimum",
                                            "exclusiveMaximum",
                                            "multipleOf",
                                            "items",
                                            "prefixItems",
                                            "minItems",
                                            "maxItems",
                                            "uniqueItems",
                                            "contains",
                                            "properties",
                                            "required",
                                            "additionalProperties",
                                            "allOf",
                                            "oneOf",
                                            "not",
                                            "if",
                                            NULL};
    unsigned types = ts_schema_types(schema, self->root);
    const json_t *reference = json_object_get(schema, "$ref");
    const json_t *choices = json_object_get(schema, "anyOf");
    /* Each value's schema may get a copy of the definitions, so the grammar can far outgrow the request. */
    if (++self->alternatives > MAX_ALTERNATIVES || self->writer->out->bytes > TS_MAX_GRAMMAR_BYTES) {
        refuse(self, "a schema of this size", "on a parameter");
    } else if (json_is_false(schema) || (reference != NULL && ts_schema_follow(reference, self->root) == NULL)) {
        refuse(self, reference != NULL ? "this $ref" : "false", "on a parameter");
    }
    if (self->writer->status != TS_OK) {
        return;
    }
    if ((types & TS_TYPE_STRING) == 0) {
        put_json(self, body, schema, types);
    } else if (reference != NULL || choices != NULL) {
        refuse_any(self, schema, NARROWING, "beside $ref or anyOf on a parameter that may be a string");
        refuse_any(self, schema, (const char *[]){reference != NULL ? "anyOf" : NULL, NULL}, "beside $ref");
        for (size_t i = 0; i < (reference != NULL ? 1 : json_array_size(choices)); i++) {
            ts_rule_put(self->writer, body, "%s", i > 0 ? "|" : "");
            put_value(self, body,
                      reference != NULL ? ts_schema_follow(reference, self->root) : json_array_get(choices, i));
        }
    } else {
        put_string(self, body, schema);
        if (types != TS_TYPE_STRING) {
            ts_rule_put(self->writer, body, "|");
            put_json(self, body, schema, types);
        }
    }
}

/* An object whose keys are the required names, or NULL. */
static json_t *required_keys(const tool *self) {
    const json_t *required = json_object_get(self->root, "required");
    json_t *keys = json_object();
    for (size_t i = 0; i < json_array_size(required); i++) {
        const char *key = json_string_value(json_array_get(required, i));
        if (json_object_get(json_object_get(self->root, "properties"), key) == NULL ||
            json_object_set(keys, key, json_true()) != 0) {
            refuse(self, "required", "for a name that is not among the properties");
        }
    }
    return keys;
}

static void put_parameters(tool *self, ts_buffer *body) {
    refuse_any(self, self->root,
               (const char *[]){"$ref", "anyOf", "oneOf", "allOf", "not", "if", "enum", "const", "patternProperties",
                                "propertyNames", "minProperties", "maxProperties", "dependencies", "dependentRequired",
                                "dependentSchemas", NULL},
               "at the top of the parameters");
    if (has_reference(self->root, false)) {
        refuse(self, "$ref", "unless it points into $defs or definitions");
    }
    json_t *required = required_keys(self);
    const char *key;
    json_t *schema;
    json_object_foreach(json_object_get(self->root, "properties"), key, schema) {
        if (strchr(key, '>') != NULL) {
            refuse(self, "properties", "with '>' in a name");
        }
        self->types = ts_schema_types(schema, self->root);
        self->alternatives = 0;
        ts_rule_put(self->writer, body, "(\"<parameter=\"");
        ts_rule_put_text(self->writer, body, key, strlen(key));
        ts_rule_put(self->writer, body, "\">\\n\" (");
        put_value(self, body, schema);
        ts_rule_put(self->writer, body, "))%s", json_object_get(required, key) != NULL ? "" : "?");
    }
    json_decref(required);
}

void ts_xml_put_call(ts_rule_writer *writer, ts_buffer *body, const char *name, const json_t *function) {
    ts_rule_put(writer, body, "\"\\n<function=\"");
    ts_rule_put_text(writer, body, name, strlen(name));
    ts_rule_put(writer, body, "\">\\n\"");
    tool self = {.writer = writer, .root = json_object_get(function, "parameters")};
    if (json_is_true(json_object_get(function, "strict"))) {
        put_parameters(&self, body);
    } else {
        ts_rule_put(writer, body, "(\"<parameter=\" /[^<>\\n]{1,128}/ \">\\n\"");
        put_string(&self, body, NULL);
        ts_rule_put(writer, body, ")*");
    }
    ts_rule_put(writer, body, "\"</function>\\n\"");
}
