#include "common/grammar/matcher.h"

#include "common/grammar/compiled.h"
#include "kernels/sampling.h"

#include <stdlib.h>
#include <string.h>

typedef enum phase {
    OPENING, /* before the first token, which may open the reasoning */
    REASONING,
    GAP, /* just after the reasoning */
    ANSWER,
    ENDED, /* Only more end tokens may follow one. */
} phase;

/* What a token led to. */
typedef struct place {
    phase phase;
    bool was_consumed; /* llguidance saw it */
} place;

/* An error of llguidance's is permanent, so branches are tried by a scout, which can be cloned again. */
struct ts_matcher {
    ts_grammar *grammar;
    const ts_llguidance *library;
    ts_llg_matcher *committed, *scout;
    int depth;
    place places[TS_MAX_TREE_NODES + 1]; /* by depth; the first is the output's end */
};

static ts_status create_at(ts_grammar *grammar, const ts_llg_matcher *start, ts_matcher **out) {
    ts_matcher *matcher = *out = calloc(1, sizeof *matcher);
    if (matcher == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a grammar's state");
    }
    matcher->grammar = ts_grammar_retain(grammar);
    matcher->library = grammar->tokens->library;
    matcher->committed = matcher->library->clone_matcher(start);
    matcher->scout = matcher->library->clone_matcher(start);
    return TS_OK;
}

ts_status ts_matcher_clone(const ts_matcher *matcher, ts_matcher **out) {
    TS_TRY(create_at(matcher->grammar, matcher->committed, out));
    (*out)->places[0] = matcher->places[0];
    return TS_OK;
}

ts_status ts_matcher_create(ts_grammar *grammar, ts_matcher **out) {
    TS_TRY(create_at(grammar, grammar->start, out));
    ts_matcher *matcher = *out;
    const ts_reasoning_gate *gate = &grammar->gate;
    matcher->places[0].phase = ANSWER;
    if (gate->is_used && (gate->starts_open || gate->open_token >= 0)) {
        matcher->places[0].phase = gate->starts_open ? REASONING : OPENING;
    }
    return TS_OK;
}

void ts_matcher_destroy(ts_matcher *matcher) {
    if (matcher != NULL) {
        matcher->library->free_matcher(matcher->committed);
        matcher->library->free_matcher(matcher->scout);
        ts_grammar_release(matcher->grammar);
        free(matcher);
    }
}

static phase phase_of(const ts_matcher *matcher) {
    return matcher->places[matcher->depth].phase;
}

static bool is_end(const ts_matcher *matcher, int32_t token) {
    const ts_grammar_tokens *tokens = matcher->grammar->tokens;
    return ts_tokens_hold(tokens->ends, tokens->end_count, token);
}

static place place_after(const ts_matcher *matcher, int32_t token) {
    const ts_grammar *grammar = matcher->grammar;
    phase now = phase_of(matcher);
    if (now == ENDED || is_end(matcher, token)) {
        return (place){ENDED, false};
    }
    if (now == OPENING && token == grammar->gate.open_token) {
        return (place){REASONING, false};
    }
    if (now == REASONING && !(grammar->may_start_with_call && token == grammar->gate.call_token)) {
        return (place){token == grammar->gate.close_token ? GAP : REASONING, false};
    }
    return (place){ANSWER, now != GAP || !ts_tokens_hold(grammar->tokens->gaps, TS_GAP_TOKENS, token)};
}

static bool scout_has_failed(const ts_matcher *matcher) {
    return matcher->library->get_error(matcher->scout) != NULL;
}

static ts_status fail(const ts_matcher *matcher, ts_llg_matcher *failed, const char *what) {
    const char *error = matcher->library->get_error(failed);
    error = error != NULL ? error : "";
    int bytes = (int)strcspn(error, "\n");
    return TS_FAIL(TS_INVALID, "%s: %.*s", what, bytes < 100 ? bytes : 100, error);
}

ts_status ts_matcher_commit(ts_matcher *matcher, const int32_t *tokens, int count) {
    const ts_llguidance *library = matcher->library;
    for (int i = 0; i < count; i++) {
        matcher->places[0] = place_after(matcher, tokens[i]);
        if (!matcher->places[0].was_consumed) {
            continue;
        }
        if (library->consume_token(matcher->committed, (uint32_t)tokens[i]) != 0) {
            return fail(matcher, matcher->committed, "the schema or grammar cannot follow the output");
        }
        library->consume_token(matcher->scout, (uint32_t)tokens[i]);
    }
    if (scout_has_failed(matcher)) {
        library->free_matcher(matcher->scout);
        matcher->scout = library->clone_matcher(matcher->committed);
    }
    return TS_OK;
}

bool ts_matcher_enter(ts_matcher *matcher, int32_t token) {
    place next = place_after(matcher, token);
    if (scout_has_failed(matcher) ||
        (next.was_consumed && matcher->library->consume_token(matcher->scout, (uint32_t)token) != 0)) {
        return false;
    }
    matcher->places[++matcher->depth] = next;
    return true;
}

void ts_matcher_leave(ts_matcher *matcher) {
    if (matcher->places[matcher->depth--].was_consumed) {
        matcher->library->rollback(matcher->scout, 1);
    }
}

/* A negative token is passed over. */
static void set_tokens(uint32_t *mask, const int32_t *tokens, int count, bool allowed) {
    for (int i = 0; i < count; i++) {
        if (tokens[i] >= 0) {
            ts_token_mask_set(mask, tokens[i], allowed);
        }
    }
}

ts_status ts_matcher_mask(ts_matcher *matcher, uint32_t *mask, bool *is_free) {
    const ts_grammar *grammar = matcher->grammar;
    const ts_grammar_tokens *tokens = grammar->tokens;
    size_t bytes = ts_token_mask_words(tokens->vocabulary) * sizeof *mask;
    phase now = phase_of(matcher);
    *is_free = now == REASONING && grammar->may_be_empty;
    if (now == REASONING || now == ENDED) {
        memset(mask, now == REASONING ? 0xff : 0, bytes);
        set_tokens(mask, tokens->ends, tokens->end_count, now == ENDED);
        return TS_OK;
    }
    if (matcher->library->compute_mask_into(matcher->scout, mask, bytes) != 0) {
        return fail(matcher, matcher->scout, "the schema or grammar cannot be enforced after the output so far");
    }
    set_tokens(mask, &grammar->gate.open_token, now == OPENING, true);
    set_tokens(mask, tokens->gaps, now == GAP ? TS_GAP_TOKENS : 0, true);
    return TS_OK;
}

bool ts_matcher_allows(ts_matcher *matcher, int32_t token) {
    phase now = phase_of(matcher);
    if (scout_has_failed(matcher) || (now == ENDED && !is_end(matcher, token))) {
        return false;
    }
    if (is_end(matcher, token)) {
        return now == ENDED || matcher->library->is_accepting(matcher->scout);
    }
    return !place_after(matcher, token).was_consumed ||
           matcher->library->validate_tokens(matcher->scout, &token, 1) == 1;
}

int ts_matcher_forced(ts_matcher *matcher, int32_t *out, int room) {
    int count = 0;
    if (phase_of(matcher) == ANSWER && room > 0) {
        count = matcher->library->compute_ff_tokens(matcher->scout, out, (size_t)room);
    }
    return count < 0 ? 0 : count < room ? count : room;
}
