/* The inside of a compiled grammar, for the files of this folder. */
#ifndef TS_COMMON_GRAMMAR_COMPILED_H
#define TS_COMMON_GRAMMAR_COMPILED_H

#include "common/base/buffer.h"
#include "common/grammar/grammar.h"
#include "common/grammar/tokens.h"

#include <stdatomic.h>

struct ts_grammar {
    atomic_int references;
    const ts_grammar_tokens *tokens;
    ts_grammar_kind kind;
    ts_buffer text; /* the source's */
    ts_reasoning_gate gate;
    ts_llg_matcher *start; /* It is only ever cloned. */
    bool may_be_empty, may_start_with_call;
};

#endif
