#include "common/jinja/run.h"

#include "common/text/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DEPTH = 400,
    BYTES_A_STEP = 8,
    BLOCK_OVERHEAD_BYTES = 32, /* our header and malloc's */
    MESSAGE_BYTES = 400,
};

struct jinja_block {
    jinja_block *next;
    max_align_t data[];
};

ts_status jinja_attempt(jinja_run *run, void (*work)(jinja_run *run, void *context), void *context) {
    if (setjmp(run->escape) != 0) {
        return run->failure;
    }
    work(run, context);
    return TS_OK;
}

void jinja_release(jinja_run *run) {
    while (run->blocks != NULL) {
        jinja_block *block = run->blocks;
        run->blocks = block->next;
        free(block);
    }
}

void jinja_fail(jinja_run *run, ts_status status, const char *format, ...) {
    char message[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    /* A message is one line of whole characters, whatever it quotes. */
    message[ts_utf8_valid_bytes(message, strlen(message))] = '\0';
    for (char *at = message; *at != '\0'; at++) {
        *at = (unsigned char)*at < ' ' ? ' ' : *at;
    }
    run->failure = run->line > 0 ? TS_FAIL(status, "line %d: %s", run->line, message) : TS_FAIL(status, "%s", message);
    longjmp(run->escape, 1);
}

void *jinja_allocate(jinja_run *run, size_t count, size_t item_bytes) {
    size_t left = run->limits.bytes - run->used.bytes;
    if (left < BLOCK_OVERHEAD_BYTES || count > (left - BLOCK_OVERHEAD_BYTES) / item_bytes) {
        jinja_fail(run, TS_INVALID, "more than %zu MiB of memory would be needed", run->limits.bytes >> 20);
    }
    jinja_block *block = malloc(sizeof *block + count * item_bytes);
    if (block == NULL) {
        jinja_fail(run, TS_EXHAUSTED, "out of memory");
    }
    run->used.bytes += count * item_bytes + BLOCK_OVERHEAD_BYTES;
    block->next = run->blocks;
    run->blocks = block;
    return block->data;
}

void jinja_spend(jinja_run *run, size_t steps) {
    if (steps > run->limits.steps - run->used.steps) {
        jinja_fail(run, TS_INVALID, "more than %zu steps would be needed", run->limits.steps);
    }
    run->used.steps += steps;
}

void jinja_spend_on_bytes(jinja_run *run, size_t bytes) {
    jinja_spend(run, bytes / BYTES_A_STEP);
}

void jinja_enter(jinja_run *run) {
    jinja_spend(run, 1);
    if (++run->depth > MAX_DEPTH) {
        jinja_fail(run, TS_INVALID, "blocks, calls or values are nested more than %d deep", MAX_DEPTH);
    }
}

void jinja_leave(jinja_run *run) {
    run->depth--;
}
