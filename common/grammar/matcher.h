/* Follows one output through a grammar and its reasoning gate. From the end of the output it can go down the branches
 * of a draft tree and come back. For one thread at a time. */
#ifndef TS_COMMON_GRAMMAR_MATCHER_H
#define TS_COMMON_GRAMMAR_MATCHER_H

#include "common/grammar/grammar.h"

typedef struct ts_matcher ts_matcher;

/* It takes a reference to the grammar. */
ts_status ts_matcher_create(ts_grammar *grammar, ts_matcher **out);
/* One that has followed the same output, and shares nothing with it. No branch may be entered. */
ts_status ts_matcher_clone(const ts_matcher *matcher, ts_matcher **out);
void ts_matcher_destroy(ts_matcher *matcher); /* NULL is allowed */

/* Adds to the output, with no branch entered. Fails with TS_INVALID, and for good, if the grammar forbids a token. */
ts_status ts_matcher_commit(ts_matcher *matcher, const int32_t *tokens, int count);

/* The rest is about the place that the entered tokens lead to. llguidance can fail at any of it, as at a limit. Then
 * nothing is allowed or forced until the next commit, which makes all well again. */

/* Goes on by a token that is allowed, to at most TS_MAX_TREE_NODES in all. Call ts_matcher_leave if it returns true. */
bool ts_matcher_enter(ts_matcher *matcher, int32_t token);
void ts_matcher_leave(ts_matcher *matcher);

/* Fills a token mask, unless it sets *is_free because every token is allowed. Fails with TS_INVALID. */
ts_status ts_matcher_mask(ts_matcher *matcher, uint32_t *mask, bool *is_free);

/* Much cheaper than a mask. It also passes other spellings of forced text, which the mask does not. */
bool ts_matcher_allows(ts_matcher *matcher, int32_t token);

/* Gives up to `room` of the tokens that must come next, and returns how many. */
int ts_matcher_forced(ts_matcher *matcher, int32_t *out, int room);

#endif
