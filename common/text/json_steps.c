#include "common/text/json_steps.h"

#include "common/text/respell.h"

#include <string.h>

/* What ByteLevel splits by, unless told not to. */
static const char GPT2_PATTERN[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

typedef struct reader {
    ts_tokenizer_definition *definition;
    bool spells_bytes; /* a step so far has respelled each byte as a printable character */
    bool joins_bytes;  /* the decoder undoes that */
} reader;

typedef struct stage {
    const char *key;
    const char *list_key; /* of a Sequence's steps */
    /* Gives false if it does not know the type. Other faults go to the step's status. */
    bool (*read)(reader *state, ts_json_fields step, const char *type);
} stage;

static bool read_normalizer(reader *state, ts_json_fields step, const char *type) {
    (void)step;
    state->definition->nfc = true;
    return strcmp(type, "NFC") == 0;
}

static void add_pattern(reader *state, ts_json_fields step, const char *pattern, bool literal) {
    if (*step.status != TS_OK) {
        return;
    }
    ts_buffer respelled = {0};
    *step.status = literal ? ts_respell_literal(pattern, &respelled) : ts_respell_regex(pattern, step.file, &respelled);
    if (*step.status == TS_OK) {
        *step.status = ts_splitter_add(state->definition->splitter, respelled.data, step.file);
    }
    ts_buffer_free(&respelled);
}

static void read_split(reader *state, ts_json_fields step) {
    /* Matches and what lies between them are all pieces, so `invert` changes nothing. */
    const char *behavior = ts_json_string_or(step, "behavior", "Isolated");
    if (strcmp(behavior, "Isolated") != 0) {
        ts_json_refuse(step, TS_UNSUPPORTED, "a Split with the behavior %.80s is not supported", behavior);
    }
    ts_json_fields pattern = ts_json_child(step, "pattern");
    const char *literal = ts_json_string_or(pattern, "String", NULL);
    /* The format's version 2 wraps a regex in an object. */
    const char *regex = json_is_object(ts_json_get(pattern, "Regex"))
                            ? ts_json_string_or(ts_json_child(pattern, "Regex"), "pattern", NULL)
                            : ts_json_string_or(pattern, "Regex", NULL);
    if (literal == NULL && regex == NULL) {
        ts_json_refuse(step, TS_INVALID, "a Split has no pattern");
        return;
    }
    add_pattern(state, step, literal != NULL ? literal : regex, literal != NULL);
}

static void read_byte_level(reader *state, ts_json_fields step) {
    if (ts_json_bool_or(step, "add_prefix_space", false)) {
        ts_json_refuse(step, TS_UNSUPPORTED, "a ByteLevel pre_tokenizer with add_prefix_space is not supported");
    }
    if (ts_json_bool_or(step, "use_regex", true)) {
        add_pattern(state, step, GPT2_PATTERN, false);
    }
    state->spells_bytes = true;
}

static bool read_pre_tokenizer(reader *state, ts_json_fields step, const char *type) {
    if (state->spells_bytes) {
        ts_json_refuse(step, TS_UNSUPPORTED, "the pre_tokenizer %.80s after ByteLevel is not supported", type);
    } else if (strcmp(type, "Split") == 0) {
        read_split(state, step);
    } else if (strcmp(type, "Digits") == 0) {
        add_pattern(state, step, ts_json_bool_or(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+", false);
    } else if (strcmp(type, "ByteLevel") == 0) {
        read_byte_level(state, step);
    } else {
        return false;
    }
    return true;
}

/* `single` lists what one text becomes. It may be the text alone, or one token and the text. */
static void read_template(reader *state, ts_json_fields step) {
    const json_t *single = ts_json_get(step, "single");
    size_t count = json_array_size(single);
    ts_json_fields first = ts_json_element(step, single, 0);
    ts_json_fields last = ts_json_element(step, single, count - 1);
    int ids[2];
    int leading = 0;
    if (count == 2) {
        const char *name = ts_json_string_or(ts_json_child(first, "SpecialToken"), "id", "");
        ts_json_fields token = ts_json_child(ts_json_child(step, "special_tokens"), name);
        leading = ts_json_ints(token, "ids", 0, TS_MAX_TOKENIZER_IDS - 1, ids, 2);
    }
    bool one_leads = leading == 1 && state->definition->leading_token < 0;
    if (ts_json_get(last, "Sequence") == NULL || (count != 1 && !one_leads)) {
        ts_json_refuse(step, TS_UNSUPPORTED,
                       "a TemplateProcessing that adds anything but one leading token is not supported");
    } else if (one_leads) {
        state->definition->leading_token = ids[0];
    }
}

static bool read_post_processor(reader *state, ts_json_fields step, const char *type) {
    if (strcmp(type, "TemplateProcessing") == 0) {
        read_template(state, step);
        return true;
    }
    return strcmp(type, "ByteLevel") == 0; /* which only trims offsets */
}

static bool read_decoder(reader *state, ts_json_fields step, const char *type) {
    (void)step;
    bool known = !state->joins_bytes && strcmp(type, "ByteLevel") == 0;
    state->joins_bytes = true;
    return known;
}

static void read_step(reader *state, const stage *kind, ts_json_fields step) {
    const char *type = ts_json_string_or(step, "type", "without a type");
    if (step.object == NULL || *step.status != TS_OK) {
        return;
    }
    if (strcmp(type, "Sequence") == 0) {
        const json_t *steps = ts_json_list(step, kind->list_key);
        for (size_t i = 0; i < json_array_size(steps); i++) {
            read_step(state, kind, ts_json_element(step, steps, i));
        }
    } else if (!kind->read(state, step, type)) {
        ts_json_refuse(step, TS_UNSUPPORTED, "the %s %.80s is not supported", kind->key, type);
    }
}

ts_status ts_json_steps_read(ts_json_fields root, ts_tokenizer_definition *definition) {
    static const stage STAGES[] = {{"normalizer", "normalizers", read_normalizer},
                                   {"pre_tokenizer", "pretokenizers", read_pre_tokenizer},
                                   {"post_processor", "processors", read_post_processor},
                                   {"decoder", "decoders", read_decoder}};
    reader state = {.definition = definition};
    for (size_t i = 0; i < sizeof STAGES / sizeof *STAGES; i++) {
        read_step(&state, &STAGES[i], ts_json_child(root, STAGES[i].key));
    }
    if (ts_json_get(root, "piece_normalizer") != NULL) {
        ts_json_refuse(root, TS_UNSUPPORTED, "a piece_normalizer is not supported");
    }
    /* Version 2 has a flag of the model in place of the step. */
    if (state.spells_bytes == ts_json_bool_or(ts_json_child(root, "model"), "byte_level", false)) {
        ts_json_refuse(root, TS_UNSUPPORTED, "only byte-level BPE is supported, with one ByteLevel pre_tokenizer");
    }
    return *root.status;
}
