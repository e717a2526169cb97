#include "common/grammar/compiled.h"
#include "common/grammar/lark.h"
#include "common/grammar/trial.h"
#include "common/text/utf8.h"
#include "kernels/sampling.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    KEPT_GRAMMARS = 32,
    QUOTED_ERROR_BYTES = 160,
};

struct ts_grammar_compiler {
    pthread_mutex_t tokens_lock; /* held while they are made */
    ts_grammar_tokens tokens;
    pthread_mutex_t kept_lock;
    ts_grammar *kept[KEPT_GRAMMARS]; /* the latest to be used first, and then NULLs */
};

static void add_end_tokens(ts_grammar_tokens *tokens, const int32_t *ids, int count) {
    for (int i = 0; i < count && tokens->end_count < TS_MAX_GRAMMAR_END_TOKENS; i++) {
        if (ids[i] >= 0 && ids[i] < tokens->vocabulary && !ts_tokens_hold(tokens->ends, tokens->end_count, ids[i])) {
            tokens->ends[tokens->end_count++] = ids[i];
        }
    }
}

ts_status ts_grammar_compiler_create(const ts_tokenizer *tokenizer, int vocabulary, const int32_t *end_tokens,
                                     int end_token_count, ts_grammar_compiler **out) {
    ts_grammar_compiler *compiler = *out = calloc(1, sizeof *compiler);
    if (compiler == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    pthread_mutex_init(&compiler->tokens_lock, NULL);
    pthread_mutex_init(&compiler->kept_lock, NULL);
    compiler->tokens = (ts_grammar_tokens){.tokenizer = tokenizer, .vocabulary = vocabulary};
    add_end_tokens(&compiler->tokens, end_tokens, end_token_count);
    if (tokenizer != NULL) {
        end_token_count = ts_tokenizer_end_tokens(tokenizer, &end_tokens);
        add_end_tokens(&compiler->tokens, end_tokens, end_token_count);
    }
    return TS_OK;
}

void ts_grammar_compiler_destroy(ts_grammar_compiler *compiler) {
    if (compiler == NULL) {
        return;
    }
    for (int i = 0; i < KEPT_GRAMMARS; i++) {
        ts_grammar_release(compiler->kept[i]);
    }
    ts_grammar_tokens_free(&compiler->tokens);
    pthread_mutex_destroy(&compiler->tokens_lock);
    pthread_mutex_destroy(&compiler->kept_lock);
    free(compiler);
}

int ts_grammar_compiler_end_tokens(const ts_grammar_compiler *compiler, const int32_t **ids) {
    *ids = compiler->tokens.ends;
    return compiler->tokens.end_count;
}

bool ts_grammar_compiler_is_usable(const ts_grammar_compiler *compiler) {
    const ts_llguidance *library;
    return compiler->tokens.tokenizer != NULL && compiler->tokens.end_count > 0 &&
           ts_llguidance_load(&library) == TS_OK;
}

ts_grammar *ts_grammar_retain(ts_grammar *grammar) {
    if (grammar != NULL) {
        atomic_fetch_add(&grammar->references, 1);
    }
    return grammar;
}

void ts_grammar_release(ts_grammar *grammar) {
    if (grammar == NULL || atomic_fetch_sub(&grammar->references, 1) > 1) {
        return;
    }
    if (grammar->start != NULL) {
        grammar->tokens->library->free_matcher(grammar->start);
    }
    ts_buffer_free(&grammar->text);
    free(grammar);
}

ts_grammar_source ts_grammar_source_of(const ts_grammar *grammar) {
    if (grammar == NULL) {
        return (ts_grammar_source){0};
    }
    return (ts_grammar_source){grammar->kind, grammar->text.data, grammar->text.bytes, grammar->gate};
}

/* The grammars that are kept. */

static bool same_gate(ts_reasoning_gate a, ts_reasoning_gate b) {
    return a.is_used == b.is_used && (!a.is_used || (a.starts_open == b.starts_open && a.open_token == b.open_token &&
                                                     a.close_token == b.close_token && a.call_token == b.call_token));
}

static bool is_from(const ts_grammar *grammar, const ts_grammar_source *source) {
    return grammar != NULL && grammar->kind == source->kind && same_gate(grammar->gate, source->gate) &&
           grammar->text.bytes == source->bytes &&
           (source->bytes == 0 || memcmp(grammar->text.data, source->text, source->bytes) == 0);
}

/* Puts `grammar` first, in place of the one at `index`. */
static void put_first(ts_grammar_compiler *compiler, int index, ts_grammar *grammar) {
    for (; index > 0; index--) {
        compiler->kept[index] = compiler->kept[index - 1];
    }
    compiler->kept[0] = grammar;
}

static ts_grammar *find_kept(ts_grammar_compiler *compiler, const ts_grammar_source *source) {
    ts_grammar *found = NULL;
    pthread_mutex_lock(&compiler->kept_lock);
    for (int i = 0; i < KEPT_GRAMMARS && found == NULL; i++) {
        if (is_from(compiler->kept[i], source)) {
            found = ts_grammar_retain(compiler->kept[i]);
            put_first(compiler, i, found);
        }
    }
    pthread_mutex_unlock(&compiler->kept_lock);
    return found;
}

static void keep(ts_grammar_compiler *compiler, ts_grammar *grammar) {
    pthread_mutex_lock(&compiler->kept_lock);
    ts_grammar *oldest = compiler->kept[KEPT_GRAMMARS - 1];
    put_first(compiler, KEPT_GRAMMARS - 1, ts_grammar_retain(grammar));
    pthread_mutex_unlock(&compiler->kept_lock);
    ts_grammar_release(oldest);
}

/* Compiling. */

static ts_status check_source(const ts_grammar_source *source, int vocabulary) {
    if (source->bytes > TS_MAX_GRAMMAR_BYTES) {
        return TS_FAIL(TS_INVALID, "the schema or grammar is too long; the limit is %d bytes", TS_MAX_GRAMMAR_BYTES);
    }
    const ts_reasoning_gate *gate = &source->gate;
    if (gate->is_used && (gate->close_token < 0 || gate->close_token >= vocabulary || gate->open_token < -1 ||
                          gate->open_token >= vocabulary || gate->call_token < -1 || gate->call_token >= vocabulary)) {
        return TS_FAIL(TS_INVALID, "a token that opens or closes the reasoning is outside the vocabulary of %d",
                       vocabulary);
    }
    return TS_OK;
}

static ts_status make_tokens(ts_grammar_compiler *compiler) {
    pthread_mutex_lock(&compiler->tokens_lock);
    ts_status status = compiler->tokens.table != NULL ? TS_OK : ts_grammar_tokens_make(&compiler->tokens);
    pthread_mutex_unlock(&compiler->tokens_lock);
    return status;
}

/* Where llguidance's words would not name the keyword, or would advise what a client cannot do. */
static const struct {
    const char *theirs, *ours;
    bool keeps_rest;
} REWORDINGS[] = {
    {"Unimplemented keys: ", "the schema has keywords that cannot be enforced: ", true},
    {"Unknown format: ", "the schema's keyword \"format\" cannot be enforced for the value ", true},
    {"oneOf constraints are not supported",
     "the schema's keyword \"oneOf\" cannot be enforced, as its alternatives may overlap; use \"anyOf\"", false},
    {"is not present in a registry", "the schema's keyword \"$ref\" must point into the schema itself", false},
    {"Failed to generate regex for ", "the schema's keywords \"minimum\" and \"maximum\" cannot be enforced for the ",
     true},
    {"NoExtensionBias", "the schema or grammar allows no output at all", false},
    {"failed to compile JSON schema: ", "the schema cannot be enforced: ", true},
};

static ts_status refuse(const char *error) {
    const char *start = "the schema or grammar cannot be enforced: ";
    for (size_t i = 0; i < sizeof REWORDINGS / sizeof *REWORDINGS; i++) {
        const char *found = memmem(error, strcspn(error, "\n"), REWORDINGS[i].theirs, strlen(REWORDINGS[i].theirs));
        if (found != NULL) {
            start = REWORDINGS[i].ours;
            error = REWORDINGS[i].keeps_rest ? found + strlen(REWORDINGS[i].theirs) : "";
            break;
        }
    }
    /* The first line says what is wrong, and later ones quote the grammar. A regular expression's cause comes last. */
    const char *cause = strstr(error, "\nerror: ");
    if (cause != NULL) {
        start = "a regular expression cannot be enforced: ";
        error = cause + strlen("\nerror: ");
    }
    size_t bytes = strcspn(error, "\n");
    bytes = ts_utf8_valid_bytes(error, bytes < QUOTED_ERROR_BYTES ? bytes : QUOTED_ERROR_BYTES);
    return TS_FAIL(TS_INVALID, "%s%.*s", start, (int)bytes, error);
}

/* The first mask finds a grammar that allows nothing, and every clone inherits what making it has cached. */
static ts_status start_matcher(ts_grammar *grammar, const char *lark) {
    const ts_llguidance *library = grammar->tokens->library;
    size_t mask_bytes = ts_token_mask_words(grammar->tokens->vocabulary) * sizeof(uint32_t);
    uint32_t *mask = malloc(mask_bytes);
    if (mask == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a grammar");
    }
    grammar->start = ts_llguidance_compile(library, grammar->tokens->table, lark);
    if (library->get_error(grammar->start) == NULL &&
        library->compute_mask_into(grammar->start, mask, mask_bytes) == 0) {
        grammar->may_be_empty = ts_token_mask_allows(mask, grammar->tokens->ends[0]);
        grammar->may_start_with_call = grammar->gate.is_used && grammar->gate.call_token >= 0 &&
                                       ts_token_mask_allows(mask, grammar->gate.call_token);
    }
    free(mask);
    const char *error = library->get_error(grammar->start);
    return error == NULL ? TS_OK : refuse(error);
}

static ts_status compile(ts_grammar *grammar, const ts_grammar_source *source, ts_buffer *lark) {
    TS_TRY(ts_buffer_append(&grammar->text, source->text, source->bytes));
    TS_TRY(ts_lark_put_source(lark, source));
    TS_TRY(ts_buffer_append(lark, "\n", sizeof "\n"));
    TS_TRY(ts_grammar_trial(grammar->tokens->library, lark->data, lark->bytes, grammar->tokens->vocabulary));
    return start_matcher(grammar, lark->data);
}

ts_status ts_grammar_compile(ts_grammar_compiler *compiler, const ts_grammar_source *source, ts_grammar **out) {
    *out = NULL;
    if (source->kind == TS_GRAMMAR_NONE) {
        return TS_OK;
    }
    TS_TRY(check_source(source, compiler->tokens.vocabulary));
    *out = find_kept(compiler, source);
    if (*out != NULL) {
        return TS_OK;
    }
    TS_TRY(make_tokens(compiler));
    ts_grammar *grammar = malloc(sizeof *grammar);
    if (grammar == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a grammar");
    }
    *grammar = (ts_grammar){.references = 1, .tokens = &compiler->tokens, .kind = source->kind, .gate = source->gate};
    ts_buffer lark = {0};
    ts_status status = compile(grammar, source, &lark);
    ts_buffer_free(&lark);
    if (status != TS_OK) {
        ts_grammar_release(grammar);
        return status;
    }
    keep(compiler, grammar);
    *out = grammar;
    return TS_OK;
}
