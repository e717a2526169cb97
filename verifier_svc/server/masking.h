/* Constrained sequences. A grammar is compiled by a worker while other sequences go on, and a step's masks are made by
 * a pool of threads, one or several to a sequence, while a GPU runs the forward pass. For the main thread. */
#ifndef TS_VERIFIER_SVC_SERVER_MASKING_H
#define TS_VERIFIER_SVC_SERVER_MASKING_H

#include "common/grammar/constraint.h"
#include "common/rpc/messages/verify_messages.h"
#include "common/rpc/worker.h"
#include "kernels/cpu/threads.h"

/* What all sequences share. Its owner sets the first three members and zeroes the rest. */
typedef struct ts_masking {
    ts_grammar_compiler *grammars;
    ts_loop *loop;
    int vocabulary;
    ts_worker *compilers; /* This and the pool start with the first constrained sequence. */
    ts_threads *pool;
    int pool_threads;
} ts_masking;

void ts_masking_stop(ts_masking *masking); /* after its maskers are destroyed */

/* One sequence's constraint. */
typedef struct ts_masker ts_masker;

/* Gives NULL if the checked Prefill asks for no constraint. The output of a resumed one is followed again. */
ts_status ts_masker_create(ts_masking *masking, const ts_prefill *request, ts_masker **out);

/* These all allow NULL, which is ready, sound and never applies. */
void ts_masker_destroy(ts_masker *masker);
bool ts_masker_is_ready(ts_masker *masker);         /* The loop wakes when it becomes so. */
ts_status ts_masker_check(const ts_masker *masker); /* once it is ready: fails if compiling or a mask has */
bool ts_masker_applies(const ts_masker *masker, int output_length); /* to any token after that many */

/* The masks that one item of a step needs. */
typedef struct ts_mask_task {
    ts_masker *masker;
    const int32_t *output; /* [output_length]: what the sequence has generated and committed */
    int output_length;
    ts_tree_to_mask tree; /* Its root follows that output. For the end of a prompt it has one node, and no tokens. */
} ts_mask_task;

void ts_masking_write(const ts_masking *masking, const ts_mask_task *tasks, int count, ts_token_masks *masks);

#endif
