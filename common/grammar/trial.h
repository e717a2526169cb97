/* Compiles a grammar first in a process of its own. llguidance's limits do not cover everything: a kilobyte of schema
 * can keep it busy for minutes, and a long chain of references overflows its stack. */
#ifndef TS_COMMON_GRAMMAR_TRIAL_H
#define TS_COMMON_GRAMMAR_TRIAL_H

#include "common/grammar/llguidance.h"

enum {
    TS_TRIAL_SECONDS = 1, /* of processor time, so that a busy machine refuses no more than an idle one */
    TS_TRIAL_MEMORY_MIB = 1024,
    TS_TRIAL_STACK_MIB = 1, /* less than any thread's that compiles afterwards */
};

/* Fails with TS_INVALID, naming the limit, unless llguidance comes to an end within those limits. Whether it accepted
 * the grammar is not told. Any thread may call it; it waits while several others do. */
ts_status ts_grammar_trial(const ts_llguidance *library, const char *lark, size_t bytes, int vocabulary);

#endif
