/* Builds a grammar a rule at a time. A rule's body is written into a buffer of its own, so that it can add the rules
 * that it refers to on the way. Only the first failure counts, and the calls after it do nothing. */
#ifndef TS_COMMON_CHAT_RULE_WRITER_H
#define TS_COMMON_CHAT_RULE_WRITER_H

#include "common/base/buffer.h"
#include "common/text/tokenizer.h"

#include <jansson.h>

typedef struct ts_rule_writer {
    const ts_tokenizer *tokenizer;
    ts_buffer *out;
    ts_status status;
    int count;
} ts_rule_writer;

/* Each appends one item to a body. The first takes Lark of the caller's own, shorter than 256 bytes once formatted. */
void ts_rule_put(ts_rule_writer *writer, ts_buffer *body, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void ts_rule_put_text(ts_rule_writer *writer, ts_buffer *body, const char *text, size_t bytes);
void ts_rule_put_token(ts_rule_writer *writer, ts_buffer *body, const char *spelling); /* nothing for NULL */

/* JSON that obeys the schema, which this takes over, and which is NULL if making it failed. */
void ts_rule_put_schema(ts_rule_writer *writer, ts_buffer *body, json_t *schema);

/* The schema of a strict tool's arguments, or else any object. */
void ts_rule_put_arguments(ts_rule_writer *writer, ts_buffer *body, const json_t *function);

/* Adds a rule with this name. The body is freed. */
void ts_rule_define(ts_rule_writer *writer, const char *name, ts_buffer *body);

/* Adds `inner` as a rule or as one lexeme, frees it, and appends its name to `body`. */
void ts_rule_put_rule(ts_rule_writer *writer, ts_buffer *body, ts_buffer *inner, bool is_lexeme);

#endif
