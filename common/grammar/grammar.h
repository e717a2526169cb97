/* Compiles grammars for one model's tokens, with llguidance. Any thread may call these. */
#ifndef TS_COMMON_GRAMMAR_GRAMMAR_H
#define TS_COMMON_GRAMMAR_GRAMMAR_H

#include "common/grammar/source.h"
#include "common/text/tokenizer.h"

/* A model's tokens as llguidance takes them, and the grammars that were last compiled for them. */
typedef struct ts_grammar_compiler ts_grammar_compiler;

/* A compiled grammar with its gate. It never changes, and is freed with its last reference. */
typedef struct ts_grammar ts_grammar;

/* This is quick, and works without llguidance: the first compilation does the slow part. The tokenizer, which may be
 * NULL, must outlive the compiler, and that its grammars. `vocabulary` is the width of the logits. The end tokens are
 * the config's, and the tokenizer's own are added to them. */
ts_status ts_grammar_compiler_create(const ts_tokenizer *tokenizer, int vocabulary, const int32_t *end_tokens,
                                     int end_token_count, ts_grammar_compiler **out);
void ts_grammar_compiler_destroy(ts_grammar_compiler *compiler); /* NULL is allowed */

/* Those end tokens, each once. Returns how many. */
int ts_grammar_compiler_end_tokens(const ts_grammar_compiler *compiler, const int32_t **ids);

/* Whether it has llguidance, a tokenizer and an end token. */
bool ts_grammar_compiler_is_usable(const ts_grammar_compiler *compiler);

/* Checks a source and compiles it. That takes milliseconds as a rule, and seconds at most, so it is not for a
 * thread that runs steps. A source of TS_GRAMMAR_NONE gives NULL. It fails with
 * - TS_INVALID if the source is malformed or over a limit, or has a keyword that cannot be enforced, which is named;
 * - TS_UNSUPPORTED, and the remedy, if llguidance is missing or the model has no tokenizer or end token. */
ts_status ts_grammar_compile(ts_grammar_compiler *compiler, const ts_grammar_source *source, ts_grammar **out);

/* Both allow NULL. The first returns its argument. */
ts_grammar *ts_grammar_retain(ts_grammar *grammar);
void ts_grammar_release(ts_grammar *grammar);

/* A source that compiles to the same, and that points into the grammar. For NULL it is TS_GRAMMAR_NONE. */
ts_grammar_source ts_grammar_source_of(const ts_grammar *grammar);

#endif
