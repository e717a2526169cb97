#include "common/rpc/messages/grammar_codec.h"

#include "common/formats/json.h"

#include <grpc/support/alloc.h>
#include <stdio.h>
#include <string.h>

typedef struct wire_block {
    Treespec__V1__Grammar grammar;
    Treespec__V1__Reasoning reasoning;
    Treespec__V1__Choices choices;
    ProtobufCBinaryData texts[]; /* of the choices, and then their bytes */
} wire_block;

static void fill_choices(wire_block *block, const json_t *list) {
    treespec__v1__choices__init(&block->choices);
    block->choices.texts = block->texts;
    block->choices.n_texts = json_array_size(list);
    char *next = (char *)(block->texts + block->choices.n_texts);
    for (size_t i = 0; i < block->choices.n_texts; i++) {
        const json_t *choice = json_array_get(list, i);
        block->texts[i] = ts_wire_bytes(next, json_string_length(choice));
        next = json_is_string(choice) ? mempcpy(next, json_string_value(choice), json_string_length(choice)) : next;
    }
}

static void fill_reasoning(Treespec__V1__Reasoning *wire, const ts_reasoning_gate *gate) {
    treespec__v1__reasoning__init(wire);
    wire->starts_open = gate->starts_open;
    wire->close_token_id = gate->close_token;
    if (gate->open_token >= 0) {
        wire->opening_case = TREESPEC__V1__REASONING__OPENING_OPEN_TOKEN_ID;
        wire->open_token_id = gate->open_token;
    }
    if (gate->call_token >= 0) {
        wire->calling_case = TREESPEC__V1__REASONING__CALLING_CALL_TOKEN_ID;
        wire->call_token_id = gate->call_token;
    }
}

Treespec__V1__Grammar *ts_grammar_to_wire(const ts_grammar_source *source) {
    if (source->kind == TS_GRAMMAR_NONE) {
        return NULL;
    }
    json_t *list =
        source->kind == TS_GRAMMAR_CHOICES ? json_loadb(source->text, source->bytes, JSON_ALLOW_NUL, NULL) : NULL;
    wire_block *block =
        gpr_malloc(sizeof *block + (list != NULL ? json_array_size(list) * sizeof *block->texts + source->bytes : 0));
    Treespec__V1__Grammar *wire = &block->grammar;
    treespec__v1__grammar__init(wire);
    ProtobufCBinaryData text = ts_wire_bytes(source->text, source->bytes);
    switch (source->kind) {
    case TS_GRAMMAR_JSON_OBJECT:
        wire->kind_case = TREESPEC__V1__GRAMMAR__KIND_JSON_OBJECT;
        wire->json_object = true;
        break;
    case TS_GRAMMAR_JSON_SCHEMA:
        wire->kind_case = TREESPEC__V1__GRAMMAR__KIND_JSON_SCHEMA;
        wire->json_schema = text;
        break;
    case TS_GRAMMAR_REGEX:
        wire->kind_case = TREESPEC__V1__GRAMMAR__KIND_REGEX;
        wire->regex = text;
        break;
    case TS_GRAMMAR_CHOICES:
        wire->kind_case = TREESPEC__V1__GRAMMAR__KIND_CHOICES;
        wire->choices = &block->choices;
        fill_choices(block, list);
        break;
    default:
        wire->kind_case = TREESPEC__V1__GRAMMAR__KIND_LARK;
        wire->lark = text;
    }
    json_decref(list);
    fill_reasoning(&block->reasoning, &source->gate);
    wire->reasoning = source->gate.is_used ? &block->reasoning : NULL;
    return wire;
}

/* As short as JSON can write it, so that a list which was within the limit stays so. */
static char *put_byte(char *out, uint8_t byte) {
    static const char ESCAPED[] = "\"\\\b\f\n\r\t";
    static const char LETTERS[] = "\"\\bfnrt";
    const char *escaped = byte != 0 ? strchr(ESCAPED, byte) : NULL;
    if (escaped != NULL) {
        return out + sprintf(out, "\\%c", LETTERS[escaped - ESCAPED]);
    }
    if (byte < ' ') {
        return out + sprintf(out, "\\u%04x", byte);
    }
    *out = (char)byte;
    return out + 1;
}

/* Writes the list as JSON, but not much further than the limit, which compiling then enforces. */
static ts_grammar_source read_choices(ts_packet *packet, const Treespec__V1__Choices *wire) {
    enum {
        LONGEST_BYTE = sizeof "\\u0000" - 1,
        SLACK = 16
    };
    size_t most = 0;
    for (size_t i = 0; i < wire->n_texts && most < TS_MAX_GRAMMAR_BYTES; i++) {
        most += wire->texts[i].len * LONGEST_BYTE + sizeof "\"\",";
    }
    most = most < TS_MAX_GRAMMAR_BYTES ? most : TS_MAX_GRAMMAR_BYTES;
    char *text = ts_packet_alloc(packet, most + SLACK);
    char *out = stpcpy(text, "[");
    for (size_t i = 0; i < wire->n_texts && out <= text + most; i++) {
        out = stpcpy(out, i > 0 ? ",\"" : "\"");
        for (size_t at = 0; at < wire->texts[i].len && out <= text + most; at++) {
            out = put_byte(out, wire->texts[i].data[at]);
        }
        out = stpcpy(out, "\"");
    }
    return (ts_grammar_source){.kind = TS_GRAMMAR_CHOICES, .text = text, .bytes = (size_t)(stpcpy(out, "]") - text)};
}

static ts_grammar_source read_text(ts_grammar_kind kind, ProtobufCBinaryData wire) {
    return (ts_grammar_source){.kind = kind, .text = (const char *)wire.data, .bytes = wire.len};
}

static ts_grammar_source read_kind(ts_packet *packet, const Treespec__V1__Grammar *wire) {
    switch (wire->kind_case) {
    case TREESPEC__V1__GRAMMAR__KIND_JSON_OBJECT:
        return (ts_grammar_source){.kind = wire->json_object ? TS_GRAMMAR_JSON_OBJECT : TS_GRAMMAR_NONE};
    case TREESPEC__V1__GRAMMAR__KIND_JSON_SCHEMA:
        return read_text(TS_GRAMMAR_JSON_SCHEMA, wire->json_schema);
    case TREESPEC__V1__GRAMMAR__KIND_REGEX:
        return read_text(TS_GRAMMAR_REGEX, wire->regex);
    case TREESPEC__V1__GRAMMAR__KIND_CHOICES:
        return read_choices(packet, wire->choices);
    case TREESPEC__V1__GRAMMAR__KIND_LARK:
        return read_text(TS_GRAMMAR_LARK, wire->lark);
    default:
        return (ts_grammar_source){.kind = TS_GRAMMAR_UNKNOWN};
    }
}

ts_grammar_source ts_grammar_read(ts_packet *packet, const Treespec__V1__Grammar *wire) {
    if (wire == NULL) {
        return (ts_grammar_source){0};
    }
    ts_grammar_source source = read_kind(packet, wire);
    const Treespec__V1__Reasoning *gate = wire->reasoning;
    if (gate != NULL) {
        bool opens = gate->opening_case == TREESPEC__V1__REASONING__OPENING_OPEN_TOKEN_ID;
        bool calls = gate->calling_case == TREESPEC__V1__REASONING__CALLING_CALL_TOKEN_ID;
        source.gate = (ts_reasoning_gate){true, gate->starts_open, opens ? gate->open_token_id : -1,
                                          gate->close_token_id, calls ? gate->call_token_id : -1};
    }
    return source;
}
