/* What a request says its answer must be: a format, tool calls, or both. They become one grammar. */
#ifndef TS_DRAFTER_SVC_API_FIELDS_CONSTRAINT_H
#define TS_DRAFTER_SVC_API_FIELDS_CONSTRAINT_H

#include "common/grammar/source.h"
#include "drafter_svc/api/fields/reader.h"

/* All zeros leaves the answer free. */
typedef struct ts_answer_format {
    ts_grammar_kind kind;
    const json_t *value; /* a schema, a pattern or a list of choices */
    const char *key;     /* the field that asked for it */
} ts_answer_format;

/* Takes a format of the type text, json_object or json_schema, as any of the APIs spells it. It may be absent. */
void ts_take_format(ts_request_reader *reader, const char *key, const json_t *given, ts_answer_format *format);

/* Reads vLLM's fields: structured_outputs, and the older guided_json, guided_regex and guided_choice. */
void ts_read_guides(ts_request_reader *reader, ts_answer_format *format);

typedef struct ts_constraint {
    ts_answer_format format;
    const json_t *functions; /* from the name of each tool that may be called to its function; or NULL */
    bool requires_call;
    bool narrows_tools; /* The model has been shown others. */
    bool continues;     /* The answer has begun in the prompt. */
    bool may_think;
} ts_constraint;

/* Gives the request the source of a grammar, if it needs one. It comes after the prompt and the offer of tools. */
void ts_constrain(ts_request_reader *reader, const ts_constraint *constraint);

#endif
