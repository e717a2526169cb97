#include "verifier_svc/server/masking.h"

#include "common/base/buffer.h"
#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"
#include "kernels/base/host.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    COMPILER_THREADS = 4,
    MOST_POOL_THREADS = 16,
    MOST_WALKERS = 12, /* of one tree */
};

static const double CLONING_SECONDS = 1e-3; /* in a step */

struct ts_masker {
    ts_job job;
    ts_worker *worker;
    bool is_ready;

    /* What the job builds from. It is copied, since the job may outlive its sequence. */
    ts_grammar_compiler *grammars;
    ts_grammar_source source;
    ts_constraint_rules rules;
    ts_buffer text, stop_tokens, resumed_output;

    /* The first is the sequence's own. The rest are its clones, while the pool has threads to spare. */
    ts_constraint *walkers[MOST_WALKERS];
    ts_mask_claims claims;
    ts_status status;
    char message[TS_MAX_SEQUENCE_ERROR_BYTES];
};

void ts_masking_stop(ts_masking *masking) {
    ts_worker_destroy(masking->compilers);
    if (masking->pool != NULL) {
        ts_threads_destroy(masking->pool);
    }
}

/* To a drafter, TS_UNAVAILABLE would say that the verifier is draining, and TS_EXHAUSTED that its cache is full. */
static void note_outcome(ts_masker *masker, ts_status status) {
    masker->status = status == TS_UNAVAILABLE || status == TS_EXHAUSTED ? TS_INTERNAL : status;
    if (status != TS_OK) {
        snprintf(masker->message, sizeof masker->message, "%s", ts_error_message());
    }
}

static ts_status make_constraint(ts_masker *masker) {
    ts_constraint_rules rules = masker->rules;
    TS_TRY(ts_grammar_compile(masker->grammars, &masker->source, &rules.grammar));
    ts_status status = ts_constraint_create(&rules, &masker->walkers[0]);
    ts_grammar_release(rules.grammar);
    TS_TRY(status);
    return ts_constraint_commit(masker->walkers[0], masker->resumed_output.data,
                                (int)(masker->resumed_output.bytes / sizeof(int32_t)));
}

static void free_inputs(ts_masker *masker) {
    ts_buffer_free(&masker->text);
    ts_buffer_free(&masker->stop_tokens);
    ts_buffer_free(&masker->resumed_output);
}

static void build(void *context) {
    note_outcome(context, make_constraint(context));
    free_inputs(context);
}

static void destroy(void *context) {
    ts_masker *masker = context;
    free_inputs(masker);
    for (int i = 0; i < MOST_WALKERS; i++) {
        ts_constraint_destroy(masker->walkers[i]);
    }
    free(masker);
}

static ts_status copy_inputs(ts_masker *masker, const ts_prefill *request) {
    size_t output_bytes = request->generated_tokens * sizeof(int32_t);
    TS_TRY(ts_buffer_append(&masker->resumed_output,
                            (const char *)request->tokens.data + request->tokens.bytes - output_bytes, output_bytes));
    TS_TRY(ts_buffer_append(&masker->stop_tokens, request->stop_tokens.data, request->stop_tokens.bytes));
    TS_TRY(ts_buffer_append(&masker->text, request->grammar.text, request->grammar.bytes));
    masker->source.text = masker->text.data;
    masker->rules.stop_tokens = masker->stop_tokens.data;
    masker->rules.stop_token_count = masker->stop_tokens.bytes / sizeof(int32_t);
    return TS_OK;
}

ts_status ts_masker_create(ts_masking *masking, const ts_prefill *request, ts_masker **out) {
    *out = NULL;
    bool has_grammar = request->grammar.kind != TS_GRAMMAR_NONE;
    if (!has_grammar && request->min_tokens <= request->generated_tokens) {
        return TS_OK;
    }
    if (masking->pool == NULL) {
        masking->pool_threads = ts_min(ts_host_processors(), MOST_POOL_THREADS);
        TS_TRY(ts_threads_create(masking->pool_threads, &masking->pool));
    }
    if (masking->compilers == NULL) {
        TS_TRY(ts_worker_create(masking->loop, COMPILER_THREADS, &masking->compilers));
    }
    ts_masker *masker = malloc(sizeof *masker);
    if (masker == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for a constraint");
    }
    *masker = (ts_masker){.job = {.run = build, .destroy = destroy, .context = masker},
                          .worker = has_grammar ? masking->compilers : NULL,
                          .is_ready = !has_grammar,
                          .grammars = masking->grammars,
                          .source = request->grammar,
                          .rules = {.vocabulary = masking->vocabulary, .min_tokens = request->min_tokens}};
    ts_status status = copy_inputs(masker, request);
    if (status != TS_OK) {
        destroy(masker);
        return status;
    }
    if (has_grammar) {
        ts_worker_post(masker->worker, &masker->job);
    } else {
        build(masker);
    }
    *out = masker;
    return TS_OK;
}

void ts_masker_destroy(ts_masker *masker) {
    if (masker != NULL && masker->worker != NULL) {
        ts_worker_discard(masker->worker, &masker->job);
    } else if (masker != NULL) {
        destroy(masker);
    }
}

bool ts_masker_is_ready(ts_masker *masker) {
    if (masker != NULL && !masker->is_ready) {
        masker->is_ready = ts_worker_is_done(masker->worker, &masker->job);
    }
    return masker == NULL || masker->is_ready;
}

ts_status ts_masker_check(const ts_masker *masker) {
    return masker == NULL || masker->status == TS_OK ? TS_OK : TS_FAIL(masker->status, "%s", masker->message);
}

bool ts_masker_applies(const ts_masker *masker, int output_length) {
    return masker != NULL &&
           (masker->source.kind != TS_GRAMMAR_NONE || (uint32_t)output_length < masker->rules.min_tokens);
}

typedef struct step_tasks {
    const ts_mask_task *tasks;
    int count;
    ts_token_masks *masks;
} step_tasks;

/* A walker has had the root of the sequence's last tree, but not the nodes that were then accepted. */
static ts_status walk_tree(const ts_mask_task *task, int walker, ts_token_masks *masks) {
    ts_constraint *constraint = task->masker->walkers[walker];
    int followed = ts_constraint_length(constraint);
    TS_TRY(ts_constraint_commit(constraint, task->output + followed, task->output_length - followed));
    TS_TRY(ts_constraint_commit(constraint, task->tree.tokens, task->tree.tokens != NULL));
    return ts_constraint_mask_tree(constraint, &task->tree, walker == 0, &task->masker->claims, masks);
}

/* A clone that fails is dropped. If the cause is the output, the first walker meets it too. */
static void run_task(const void *context, int index) {
    const step_tasks *step = context;
    const ts_mask_task *task = &step->tasks[index % step->count];
    int walker = index / step->count;
    if (walker == 0) {
        note_outcome(task->masker, walk_tree(task, 0, step->masks));
    } else if (task->masker->walkers[walker] != NULL && walk_tree(task, walker, step->masks) != TS_OK) {
        ts_constraint_destroy(task->masker->walkers[walker]);
        task->masker->walkers[walker] = NULL;
    }
}

/* A clone is made once a tree has a node for it, and kept while there is a thread for it. That of a large grammar takes
 * milliseconds, so none is begun after `deadline`. */
static void fit_walkers(ts_masker *masker, int threads, int nodes, double deadline) {
    bool may_clone = masker->source.kind != TS_GRAMMAR_NONE && masker->status == TS_OK;
    for (int i = 1; i < MOST_WALKERS; i++) {
        if (i >= threads) {
            ts_constraint_destroy(masker->walkers[i]);
            masker->walkers[i] = NULL;
        } else if (masker->walkers[i] == NULL && i < nodes && may_clone && ts_clock_seconds() < deadline) {
            may_clone = ts_constraint_clone(masker->walkers[0], &masker->walkers[i]) == TS_OK;
        }
    }
}

void ts_masking_write(const ts_masking *masking, const ts_mask_task *tasks, int count, ts_token_masks *masks) {
    int walkers = ts_min(ts_max(masking->pool_threads / ts_max(count, 1), 1), MOST_WALKERS);
    double deadline = ts_clock_seconds() + CLONING_SECONDS;
    for (int i = 0; i < count; i++) {
        fit_walkers(tasks[i].masker, walkers, tasks[i].tree.nodes, deadline);
        ts_mask_claims_begin(&tasks[i].masker->claims, &tasks[i].tree, masks);
    }
    ts_threads_run(masking->pool, count * walkers, INFINITY, run_task, &(step_tasks){tasks, count, masks});
}
