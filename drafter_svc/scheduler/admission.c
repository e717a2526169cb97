/* Admission control and preemption: puts requests on verifiers, by load and by cached prefix, and takes them off again.
 */
#include "drafter_svc/metrics.h"
#include "drafter_svc/scheduler/internal.h"
#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PREFILL_HEADER_BYTES = 256,
    BIAS_BYTES = 16,
    /* In placing a request, one more sequence on a verifier weighs as much as this many tokens to compute. */
    TOKENS_A_SEQUENCE = 256,
    /* Longer prompts are held back once a verifier has this much of them to do. They may then find more of themselves
     * cached, or another verifier, and short ones pass them. */
    SHORT_PROMPT_TOKENS = 256,
    LONG_PROMPT_BACKLOG = 2048,
    MAX_FRUITLESS_MOVES = 16,
};

static const double DRAFT_RETRY_SECONDS = 0.05;

static ts_status check_abilities(const ts_link *link, const ts_request *request) {
    const ts_welcome *able = &link->welcome;
    if (request->grammar != NULL && !able->obeys_grammars) {
        return TS_FAIL(TS_UNSUPPORTED, "the verifier does not support schemas or grammars; it must be of this release "
                                       "or a later one, and have llguidance and the model's tokenizer");
    }
    const char *parameter = able->full_sampling ? NULL : ts_sampling_extra_in_use(&request->sampling);
    parameter = request->min_tokens > 0 && !able->obeys_min_tokens ? "min_tokens" : parameter;
    parameter =
        ts_request_output_wants_scores(request->output) && !able->scores_prompts ? "prompt_logprobs" : parameter;
    return parameter == NULL ? TS_OK : TS_FAIL(TS_UNSUPPORTED, "the verifier does not support %s", parameter);
}

/* What its constraint adds to a Prefill. */
static void add_constraint(const ts_request *request, ts_prefill *prefill) {
    prefill->grammar = ts_grammar_source_of(request->grammar);
    prefill->min_tokens = request->min_tokens;
    if (request->min_tokens > 0) {
        const int32_t *ids;
        size_t count = ts_request_output_final_tokens(request->output, &ids);
        prefill->stop_tokens = (ts_packed){ids, count * sizeof *ids};
    }
}

/* Fails if no amount of waiting would let this verifier take the request. */
static ts_status check_fit(const ts_link *link, const ts_request *request) {
    const ts_welcome *limits = &link->welcome;
    if (ts_request_has_begun(request) && strcmp(request->numerics, limits->numerics) != 0) {
        return TS_FAIL(TS_UNAVAILABLE, "the request began with %s, and its text could change with %s",
                       request->numerics, limits->numerics);
    }
    if (ts_request_has_begun(request) && strcmp(request->weights_digest, limits->weights_digest) != 0) {
        return TS_FAIL(TS_UNAVAILABLE,
                       "the request began with the weights \"%s\", and the verifier at %s has \"%.32s\"",
                       request->weights_digest, link->address, limits->weights_digest);
    }
    if (ts_request_has_faulted_on(request, limits->instance_id)) {
        return TS_FAIL(TS_INTERNAL, "the verifier at %s has failed the request", link->address);
    }
    if (request->cache_salt != 0 && !limits->parts_caches) {
        return TS_FAIL(TS_UNSUPPORTED, "the verifier does not support cache_salt");
    }
    if ((uint32_t)request->max_length > limits->max_context) {
        return TS_FAIL(TS_EXHAUSTED, "the prompt and max_tokens come to %d tokens, but the verifier's cache holds %u",
                       request->max_length, limits->max_context);
    }
    if (request->budget > 0 && (uint32_t)request->budget >= limits->max_tree_nodes) {
        return TS_FAIL(TS_INVALID, "budget is %d, but the verifier's trees have at most %u nodes, root included",
                       request->budget, limits->max_tree_nodes);
    }
    int context = ts_request_context(request);
    ts_prefill constraint = {0};
    add_constraint(request, &constraint);
    if (context * sizeof(int32_t) + request->sampling.bias_count * BIAS_BYTES + constraint.grammar.bytes +
            constraint.stop_tokens.bytes + PREFILL_HEADER_BYTES >
        limits->max_message_bytes) {
        return TS_FAIL(TS_EXHAUSTED, "a prompt of %d tokens exceeds the verifier's messages of %u bytes", context,
                       limits->max_message_bytes);
    }
    return check_abilities(link, request);
}

static bool is_full(const ts_replica *replica) {
    int sequences = replica->state.sequences;
    return (uint32_t)sequences >= replica->link.welcome.max_sequences || sequences >= TS_MAX_BATCH_TREES;
}

static bool has_room(const ts_replica *replica, double now) {
    const ts_replica_state *state = &replica->state;
    return !is_full(replica) && now >= state->retry_time && !(state->tight && state->prompts > 0);
}

/* What the verifiers offer one request. */
typedef struct offer {
    int usable, fitting, with_room;
    ts_status misfit; /* why one does not fit, with the thread's error message */
    ts_replica *best; /* NULL if it must wait */
    int cost;         /* the tokens that `best` would compute */
} offer;

static offer find_offer_among(const ts_scheduler *scheduler, const ts_request *request, bool may_place, bool any,
                              double now) {
    offer found = {0};
    int context = ts_request_context(request);
    int64_t lowest = INT64_MAX;
    uint64_t turn = scheduler->last_sequence_id;
    for (ts_replica *replica = scheduler->pool.first; replica != NULL; replica = replica->next) {
        if (!ts_replica_is_usable(&scheduler->pool, replica) || (!any && ts_replica_is_set_aside(replica, now))) {
            continue;
        }
        found.usable++;
        ts_status status = check_fit(&replica->link, request);
        found.misfit = status != TS_OK ? status : found.misfit;
        found.fitting += status == TS_OK;
        if (status != TS_OK || !may_place || !has_room(replica, now)) {
            continue;
        }
        found.with_room++;
        const ts_replica_state *state = &replica->state;
        int cost = context - ts_prefix_hints_find(&state->hints, request->cache_salt, request->tokens.data, context);
        int64_t load =
            (int64_t)TOKENS_A_SEQUENCE * (state->sequences + state->other_sequences) + state->prompt_cost + cost;
        /* Equals take turns, so that idle drafters do not all begin with the same one. */
        int64_t rank = load * scheduler->usable + (int64_t)(turn++ % (uint64_t)scheduler->usable);
        if (rank < lowest && (cost <= SHORT_PROMPT_TOKENS || state->long_prompt_cost < LONG_PROMPT_BACKLOG)) {
            lowest = rank;
            found.best = replica;
            found.cost = cost;
        }
    }
    return found;
}

/* A verifier that is set aside is still better than none. */
static offer find_offer(const ts_scheduler *scheduler, const ts_request *request, bool may_place, double now) {
    offer found = find_offer_among(scheduler, request, may_place, false, now);
    return found.fitting > 0 ? found : find_offer_among(scheduler, request, may_place, true, now);
}

static void count_prompt(const ts_assignment *placement, int sign) {
    ts_replica_state *state = &placement->replica->state;
    state->prompts += sign;
    state->prompt_cost += sign * placement->prefill_cost;
    state->long_prompt_cost += placement->prefill_cost > SHORT_PROMPT_TOKENS ? sign * placement->prefill_cost : 0;
}

/* `drafter_cached` is how many of its tokens need no features. */
static void place(ts_scheduler *scheduler, ts_request *request, const offer *chosen, int drafter_cached, double now) {
    ts_replica *replica = chosen->best;
    const ts_welcome *welcome = &replica->link.welcome;
    int context = ts_request_context(request);
    size_t feature_bytes = request->draft != NULL ? request->draft->features.row_bytes : 0;
    bool takes_features = feature_bytes > 0;
    request->placement = (ts_assignment){.replica = replica,
                                         .id = ++scheduler->last_sequence_id,
                                         .prefill_length = context,
                                         .prefill_cost = chosen->cost,
                                         .feature_bytes = feature_bytes,
                                         .features_from = takes_features ? drafter_cached : context,
                                         .is_scored = ts_request_output_wants_scores(request->output)};
    request->phase = TS_REQUEST_PREFILLING;
    request->placed_time = now;
    snprintf(request->verifier, sizeof request->verifier, "%s", replica->link.address);
    /* The first round is sure to fit, so every placement yields a token; each other sequence is left a page. */
    int sequences = replica->state.sequences + replica->state.other_sequences;
    ts_prefill prefill = {.sequence_id = request->placement.id,
                          .tokens = {request->tokens.data, context * sizeof(int32_t)},
                          .sampling = request->sampling,
                          .skip_features = !takes_features,
                          .features_from = (uint32_t)drafter_cached,
                          .reserve_tokens = (uint32_t)(context + 1 + ts_tree_budget_most_nodes(request, welcome)),
                          .generated_tokens = (uint32_t)(context - request->prompt_length),
                          .headroom_tokens = (uint32_t)sequences * TS_PAGE_TOKENS,
                          .cache_salt = request->cache_salt,
                          .score_prompt = request->placement.is_scored};
    add_constraint(request, &prefill);
    ts_link_send(&replica->link, &(ts_verify_request){TS_VERIFY_PREFILL, .prefill = prefill});
    replica->state.sequences++;
    count_prompt(&request->placement, 1);
    ts_prefix_hints_add(&replica->state.hints, request->cache_salt, request->tokens.data, context);
}

/* No verifier could take it. A new request that all refuse is told so at once; any other waits for one to come. */
static void strand(ts_scheduler *scheduler, ts_request *request, const offer *found, double now) {
    if (found->usable > 0 && request->faults.count > 0) {
        const char *cause = request->faults.cause;
        ts_request_fail(request, TS_FAIL(TS_INTERNAL, "%s", cause != NULL ? cause : "the verifier failed"));
        return;
    }
    if (found->usable > 0 && request->failovers == 0) {
        ts_request_fail(request, found->misfit);
        return;
    }
    scheduler->has_stranded = true;
    request->stranded_since = request->stranded_since > 0 ? request->stranded_since : now;
    int patience = scheduler->options.failover_wait;
    if (now >= request->stranded_since + patience) {
        const char *loss = request->loss != NULL ? request->loss : scheduler->pool.last_failure;
        const char *cause = found->usable > 0 ? ts_error_message() : loss;
        ts_request_fail(request, TS_FAIL(TS_UNAVAILABLE, "%s; no other verifier came within %d s (--failover-wait)",
                                         cause, patience));
    }
}

/* The place is taken in the next tick, after the verifier has been told to free it. */
static void free_a_place(ts_scheduler *scheduler) {
    for (ts_replica *replica = scheduler->pool.first; replica != NULL; replica = replica->next) {
        if (ts_replica_is_usable(&scheduler->pool, replica) && is_full(replica) &&
            ts_preempt_paused(scheduler, replica)) {
            return;
        }
    }
}

void ts_admit(ts_scheduler *scheduler) {
    double now = ts_clock_seconds();
    /* A request that waits for room is not passed, or small ones could keep it waiting for ever. */
    bool may_place = now >= scheduler->draft_retry_time;
    scheduler->has_stranded = false;
    for (ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        if (request->phase != TS_REQUEST_QUEUED || !ts_request_wants_tokens(request) ||
            ts_request_is_backed_up(request)) {
            continue;
        }
        offer found = find_offer(scheduler, request, may_place, now);
        if (found.fitting == 0) {
            strand(scheduler, request, &found, now);
            continue;
        }
        request->stranded_since = 0;
        if (may_place && found.with_room == 0) {
            free_a_place(scheduler);
            may_place = false;
        }
        if (found.best == NULL) {
            continue;
        }
        int drafter_cached;
        may_place = ts_drafting_start(&scheduler->drafting, request, &found.best->link.welcome, &drafter_cached);
        if (may_place) {
            place(scheduler, request, &found, drafter_cached, now);
        } else if (!ts_preempt_paused(scheduler, NULL)) {
            scheduler->draft_retry_time = now + DRAFT_RETRY_SECONDS;
        }
    }
}

void ts_end_prompt(ts_request *request) {
    if (request->phase == TS_REQUEST_PREFILLING) {
        count_prompt(&request->placement, -1);
        request->phase = TS_REQUEST_READY;
    }
}

void ts_unplace(ts_scheduler *scheduler, ts_request *request, bool release) {
    ts_replica *replica = request->placement.replica;
    ts_end_prompt(request);
    replica->state.sequences--;
    if (release) {
        ts_prefix_hints_add(&replica->state.hints, request->cache_salt, request->tokens.data,
                            request->placement.length);
        ts_replica_release(replica, request->placement.id);
    }
    ts_drafting_stop(&scheduler->drafting, request);
    scheduler->draft_retry_time = 0;
    request->placement = (ts_assignment){0};
    request->phase = TS_REQUEST_QUEUED;
}

/* One whose client is not reading loses least by waiting; otherwise the latest to arrive goes. */
static ts_request *choose_victim(const ts_scheduler *scheduler, const ts_replica *replica) {
    ts_request *victim = NULL;
    for (ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        bool holds = replica != NULL ? request->placement.replica == replica : request->draft != NULL;
        if (request->phase == TS_REQUEST_READY && holds && ts_request_wants_tokens(request) &&
            (victim == NULL || ts_request_is_backed_up(request) || !ts_request_is_backed_up(victim))) {
            victim = request;
        }
    }
    return victim;
}

static int preempt(ts_scheduler *scheduler, ts_request *victim) {
    int held = ts_round_up(victim->placement.length, TS_PAGE_TOKENS);
    victim->preemptions++;
    ts_metric_add(ts_metrics()->preemptions, 1);
    ts_unplace(scheduler, victim, true);
    return held;
}

int ts_preempt(ts_scheduler *scheduler, const ts_replica *replica) {
    ts_request *victim = choose_victim(scheduler, replica);
    return victim != NULL ? preempt(scheduler, victim) : 0;
}

bool ts_preempt_paused(ts_scheduler *scheduler, const ts_replica *replica) {
    ts_request *victim = choose_victim(scheduler, replica);
    return victim != NULL && ts_request_is_backed_up(victim) && preempt(scheduler, victim) > 0;
}

static void count_failover(ts_request *request, const char *loss) {
    request->failovers++;
    ts_metric_add(ts_metrics()->failovers, 1);
    free(request->loss);
    request->loss = strdup(loss);
    /* A request that itself brings verifiers down must not go on to bring down every one that restarts. */
    if (++request->fruitless_moves == MAX_FRUITLESS_MOVES) {
        ts_request_fail(request,
                        TS_FAIL(TS_UNAVAILABLE, "%s; the request has lost %d verifiers without gaining a token", loss,
                                MAX_FRUITLESS_MOVES));
    }
}

void ts_fail_over(ts_scheduler *scheduler, ts_replica *replica, ts_status failure) {
    ts_verifier_pool_drop(&scheduler->pool, replica, failure);
    for (ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        if (request->placement.replica == replica) {
            ts_unplace(scheduler, request, false);
            if (ts_request_wants_tokens(request)) {
                count_failover(request, scheduler->pool.last_failure);
            }
        }
    }
    ts_replica_forget(replica);
}
