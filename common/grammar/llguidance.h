/* The part of llguidance's C API that treespec uses, loaded at run time so that all else works without it. */
#ifndef TS_COMMON_GRAMMAR_LLGUIDANCE_H
#define TS_COMMON_GRAMMAR_LLGUIDANCE_H

#include "kernels/base/status.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TS_LLG_ADDED_MARK = 0xff /* before a token's bytes, it keeps text from ever matching that token */
};

typedef struct ts_llg_tokenizer ts_llg_tokenizer;
typedef struct ts_llg_matcher ts_llg_matcher; /* Its errors are permanent. */

/* Writes as many of the text's tokens as fit, and returns how many it has. Any thread may call it. */
typedef size_t ts_llg_tokenize(const void *context, const uint8_t *text, size_t bytes, uint32_t *out, size_t room);

/* LlgTokenizerInitV2. */
typedef struct ts_llg_tokenizer_setup {
    size_t struct_bytes;
    uint32_t vocabulary, end_token;
    const uint32_t *token_lengths; /* [vocabulary] */
    const uint8_t *token_bytes;    /* joined */
    const char *tokenizer_json;
    bool tokenize_takes_only_utf8;
    ts_llg_tokenize *tokenize;
    bool has_no_tokenize;
    const void *context;
    const char *const *slices;
    const uint32_t *other_end_tokens;
    uint32_t other_end_token_count;
} ts_llg_tokenizer_setup;

/* Each function is llg_matcher_NAME, or else llg_NAME. Those that give an int32_t give -1 for a failure. */
typedef struct ts_llguidance {
    char path[PATH_MAX]; /* as it was given to dlopen */

    const char *(*get_version)(void);
    ts_llg_tokenizer *(*new_tokenizer_v2)(const ts_llg_tokenizer_setup *setup, char *error, size_t room);
    void (*free_tokenizer)(ts_llg_tokenizer *tokenizer);
    void (*constraint_init_set_defaults)(void *setup, const ts_llg_tokenizer *tokenizer);
    ts_llg_matcher *(*new_matcher)(const void *setup, const char *kind, const char *text);
    ts_llg_matcher *(*clone_matcher)(const ts_llg_matcher *matcher);
    void (*free_matcher)(ts_llg_matcher *matcher);

    const char *(*get_error)(ts_llg_matcher *matcher); /* NULL if it has none */
    bool (*is_accepting)(ts_llg_matcher *matcher);
    int32_t (*compute_mask_into)(ts_llg_matcher *matcher, uint32_t *mask, size_t bytes);
    int32_t (*compute_ff_tokens)(ts_llg_matcher *matcher, int32_t *out, size_t room);
    int32_t (*validate_tokens)(ts_llg_matcher *matcher, const int32_t *tokens, size_t count);
    int32_t (*consume_token)(ts_llg_matcher *matcher, uint32_t token);
    int32_t (*rollback)(ts_llg_matcher *matcher, size_t tokens);
} ts_llguidance;

/* Loads the system's libllguidance.so if that is new enough, or else the one that deploy/llguidance.cmake made. Fails
 * with TS_UNSUPPORTED and the remedy. Any thread may call it, and the library stays loaded. */
ts_status ts_llguidance_load(const ts_llguidance **out);

/* Loads that library and no other. */
ts_status ts_llguidance_open(const char *path, ts_llguidance *out);

/* The path of a file in libexec/treespec of this program's build or installation. Returns whether it is there. */
bool ts_llguidance_find_helper(const char *name, char path[PATH_MAX]);

/* Compiles a terminated Lark grammar within the library's default limits. The result may hold an error. */
ts_llg_matcher *ts_llguidance_compile(const ts_llguidance *library, const ts_llg_tokenizer *tokenizer,
                                      const char *lark);

#endif
