/* The state of one parse or one rendering: an arena for its memory, and limits on its work. Nothing is freed before the
 * run ends, so a failure at any depth returns to jinja_attempt by longjmp, and no other function in this folder returns
 * a status. */
#ifndef TS_COMMON_JINJA_RUN_H
#define TS_COMMON_JINJA_RUN_H

#include "common/jinja/jinja.h"

#include <setjmp.h>

typedef struct jinja_block jinja_block;

/* Starts zeroed, but for its limits. */
typedef struct jinja_run {
    ts_jinja_limits limits;
    ts_jinja_limits used;
    int depth;
    int line; /* of the template, for messages; 0 before the first */
    jinja_block *blocks;
    ts_status failure;
    jmp_buf escape;
} jinja_run;

ts_status jinja_attempt(jinja_run *run, void (*work)(jinja_run *run, void *context), void *context);
void jinja_release(jinja_run *run); /* frees all that it allocated */

_Noreturn void jinja_fail(jinja_run *run, ts_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The memory is not cleared. */
void *jinja_allocate(jinja_run *run, size_t count, size_t item_bytes) __attribute__((returns_nonnull));

/* Work that allocates in proportion to its time need not be counted as well. */
void jinja_spend(jinja_run *run, size_t steps);
void jinja_spend_on_bytes(jinja_run *run, size_t bytes);

/* These enclose every recursion. Entering is also a step. */
void jinja_enter(jinja_run *run);
void jinja_leave(jinja_run *run);

#endif
