/* The speculative rounds of one verifier's requests: which of them form a batch, and what comes of its answer. */
#include "drafter_svc/metrics.h"
#include "drafter_svc/scheduler/internal.h"
#include "kernels/base/arithmetic.h"
#include "kernels/base/clock.h"

#include <string.h>

static bool is_decoding(const ts_request *request, const ts_replica *replica) {
    return request->placement.replica == replica && request->phase >= TS_REQUEST_READY &&
           ts_request_wants_tokens(request) && !ts_request_is_backed_up(request);
}

static bool is_ready(const ts_request *request, const ts_replica *replica) {
    return request->phase == TS_REQUEST_READY && is_decoding(request, replica);
}

static int busy_verifiers(const ts_scheduler *scheduler) {
    int count = 0;
    for (const ts_replica *replica = scheduler->pool.first; replica != NULL; replica = replica->next) {
        count += replica->state.sequences > 0;
    }
    return count;
}

static bool should_overlap(const ts_scheduler *scheduler, const ts_replica *replica, const ts_round_load *whole) {
    if (scheduler->options.overlap != TS_SWITCH_AUTO) {
        return scheduler->options.overlap == TS_SWITCH_ON;
    }
    return !ts_drafting_is_cheap(&scheduler->drafting) &&
           strcmp(scheduler->device_id, replica->link.welcome.device_id) != 0 &&
           ts_budget_overlap_pays(&scheduler->budgets.budget, &replica->state.costs, whole);
}

/* How many requests the next batch may have, which is 0 if it is not time for one. Sets how many batches take turns. */
static int batch_limit(const ts_scheduler *scheduler, const ts_replica *replica, int *batches) {
    ts_round_load whole = {.verifiers = busy_verifiers(scheduler), .batches = 1};
    int ready = 0;
    for (const ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        if (is_decoding(request, replica)) {
            ts_tree_budget_count(&whole, request, &replica->link.welcome);
            ready += request->phase == TS_REQUEST_READY;
        }
    }
    *batches = ready > 0 && should_overlap(scheduler, replica, &whole) ? TS_BATCHES_IN_FLIGHT : 1;
    return replica->state.batches_in_flight < *batches ? ts_min(ready, ts_ceil_div(whole.sequences, *batches)) : 0;
}

/* At least what the request's next tree adds to the TreeBatch, and to its Acceptance. */
static size_t round_bytes(const ts_scheduler *scheduler, const ts_request *request, const ts_welcome *limits) {
    int nodes = ts_tree_budget_most_nodes(request, limits) + 1;
    int longest_path = ts_min(nodes, ts_drafting_longest_path_of(&scheduler->drafting, request));
    size_t token_bytes = request->placement.feature_bytes + request->sampling.top_logprobs * sizeof(ts_choice);
    return ts_acceptance_bytes(longest_path, token_bytes, 0) + 2 * sizeof(int32_t) * nodes;
}

typedef struct choosing {
    ts_replica *replica;
    int limit; /* on requests */
    ts_round_load *load;
    size_t bytes;
    bool has_wide;
} choosing;

/* Its fixed budget is more than an even share of a batch's rows. */
static bool is_wide(const choosing *self, const ts_request *request) {
    return ts_tree_budget_fixed_nodes(request, &self->replica->link.welcome) >=
           ts_max(1, TS_MAX_BATCH_ROWS / self->limit);
}

/* Adds the ready requests that are not wide, or the wide ones that have yet to go in this turn, earliest first. Returns
 * whether the batch may have room for more. */
static bool choose_some(ts_scheduler *scheduler, choosing *self, bool wide) {
    ts_replica *replica = self->replica;
    const ts_welcome *limits = &replica->link.welcome;
    ts_round_load *load = self->load;
    for (ts_request *request = scheduler->requests; request != NULL && load->sequences < self->limit;
         request = request->next) {
        if (!is_ready(request, replica) || is_wide(self, request) != wide ||
            (wide && request->placement.wide_turn == replica->state.wide_turn)) {
            continue;
        }
        while (is_ready(request, replica) && !ts_drafting_make_room(&scheduler->drafting, request)) {
            ts_preempt(scheduler, NULL);
        }
        if (!is_ready(request, replica)) {
            continue;
        }
        request->placement.lacks_room_to_merge =
            request->placement.feature_bytes * (1 + TS_MAX_COPIED_NODES) * self->limit > limits->max_message_bytes / 2;
        self->bytes += round_bytes(scheduler, request, limits);
        int rows = load->sequences + load->fixed_nodes + 1 + ts_tree_budget_fixed_nodes(request, limits);
        if ((load->sequences > 0 && self->bytes > limits->max_message_bytes) ||
            (self->has_wide && rows > TS_MAX_BATCH_ROWS)) {
            return false;
        }
        self->has_wide = wide;
        request->placement.wide_turn = replica->state.wide_turn;
        request->phase = TS_REQUEST_VERIFYING;
        scheduler->chosen[load->sequences] = request;
        ts_tree_budget_count(load, request, limits);
    }
    return load->sequences < self->limit;
}

/* Fills scheduler->chosen, and counts them into the load. Narrow trees go in every batch, and wide ones take turns in
 * the rows that are left, so that they cannot hold the others up for long. */
static void choose_requests(ts_scheduler *scheduler, ts_replica *replica, int limit, ts_round_load *load) {
    choosing self = {.replica = replica, .limit = limit, .load = load, .bytes = TS_ACCEPTANCE_BASE_BYTES};
    if (choose_some(scheduler, &self, false) && choose_some(scheduler, &self, true)) {
        replica->state.wide_turn++;
        choose_some(scheduler, &self, true);
    }
}

/* They are placed again in this turn, and the prefix caches hold them up to where they fell asleep. */
static void wake_requests(ts_scheduler *scheduler, ts_replica *replica) {
    if (replica->state.tight || !ts_replica_is_usable(&scheduler->pool, replica)) {
        return; /* it might not take them back */
    }
    for (ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        if (is_ready(request, replica) && ts_tree_budget_wakes(&scheduler->budgets, &replica->state.costs, request)) {
            ts_unplace(scheduler, request, true);
            ts_metric_add(ts_metrics()->wakings, 1);
        }
    }
}

ts_status ts_start_round(ts_scheduler *scheduler, ts_replica *replica, bool *started) {
    ts_replica_state *state = &replica->state;
    if (state->sequences == state->prompts || state->batches_in_flight == TS_BATCHES_IN_FLIGHT) {
        return TS_OK;
    }
    wake_requests(scheduler, replica);
    ts_tree_budget_round round = {.drafting = &scheduler->drafting,
                                  .limits = &replica->link.welcome,
                                  .costs = &state->costs,
                                  .requests = scheduler->chosen,
                                  .load = {.verifiers = busy_verifiers(scheduler)}};
    choose_requests(scheduler, replica, batch_limit(scheduler, replica, &round.load.batches), &round.load);
    if (round.load.sequences == 0) {
        return TS_OK;
    }
    ts_round_batch *batch = &replica->batches[(state->oldest_batch + state->batches_in_flight) % TS_BATCHES_IN_FLIGHT];
    ts_verify_request trees = {.kind = TS_VERIFY_TREES};
    TS_TRY(ts_tree_budget_add_trees(&scheduler->budgets, &round, batch));
    TS_TRY(ts_round_batch_pack(batch, &trees.trees));
    batch->context = ts_round_load_context(&round.load);
    batch->waited = round.load.batches > 1 || state->prompts > 0;
    batch->send_time = ts_clock_seconds();
    ts_link_send(&replica->link, &trees);
    ts_metric_add(ts_metrics()->overlapped_rounds, state->batches_in_flight > 0);
    state->batches_in_flight++;
    *started = true;
    return TS_OK;
}

static void take_path(ts_scheduler *scheduler, const ts_round_batch *batch, int index) {
    const ts_batch_entry *entry = ts_round_batch_entry(batch, index);
    const ts_path *path = &scheduler->paths[index];
    ts_request *request = entry->request;
    ts_tree_budget_learn(&scheduler->budgets, batch, index, path);
    ts_metrics_count_tree(entry->sent - 1, path->length - 1);
    request->placement.rounds++;
    request->placement.length += path->length;
    request->draft_nodes += (uint32_t)entry->sent - 1;
    ts_drafting_keep(&scheduler->drafting, request, path->features, path->length);
    ts_request_accept(request, path, ts_scheduler_waited(scheduler));
    ts_judge_faults(scheduler, request);
}

/* Frees about as much of the verifier's cache as the refused trees need. They are sent again in the next round. */
static void make_room(ts_scheduler *scheduler, ts_replica *replica, int tokens) {
    while (tokens > 0) {
        int freed = ts_preempt(scheduler, replica);
        tokens = freed > 0 ? tokens - freed : 0;
    }
    replica->state.tight = true;
    ts_replica_send_releases(replica);
}

static void learn_costs(ts_replica *replica, const ts_round_batch *batch, const ts_acceptance *acceptance) {
    enum {
        MOST = 1 << 24 /* keeps the sums of a wild answer within an int */
    };
    ts_round_report report = {.nodes = batch->sent_nodes,
                              .context = batch->context,
                              .step_rows = (int)(acceptance->step_rows % MOST),
                              .other_nodes = (int)(acceptance->other_nodes % MOST),
                              .other_tokens = (int)(acceptance->other_tokens % MOST),
                              .device_seconds = acceptance->device_seconds,
                              .step_seconds = acceptance->step_seconds,
                              .round_trip_seconds = ts_clock_seconds() - batch->send_time,
                              .waited = batch->waited};
    ts_metric_observe(ts_metrics()->round_trip_seconds, report.round_trip_seconds, 1);
    if (acceptance->error_count == 0) {
        ts_round_costs_add(&replica->state.costs, &report);
    }
}

ts_status ts_take_acceptance(ts_scheduler *scheduler, ts_replica *replica, const ts_acceptance *acceptance) {
    ts_replica_state *state = &replica->state;
    if (state->batches_in_flight == 0) {
        return TS_FAIL(TS_INVALID, "it sent an Acceptance that was not asked for");
    }
    ts_round_batch *batch = &replica->batches[state->oldest_batch];
    TS_TRY(ts_round_batch_match(batch, acceptance, scheduler->models->target.vocabulary, scheduler->paths));
    scheduler->verifier_device_seconds += acceptance->device_seconds;
    learn_costs(replica, batch, acceptance);
    int wanted_tokens = 0;
    for (int i = 0; i < batch->count; i++) {
        const ts_batch_entry *entry = ts_round_batch_entry(batch, i);
        const ts_sequence_error *error = scheduler->paths[i].error;
        entry->request->phase = TS_REQUEST_READY;
        if (error == NULL) {
            take_path(scheduler, batch, i);
        } else if (error->status == TS_EXHAUSTED) {
            wanted_tokens += ts_round_up(entry->sent, TS_PAGE_TOKENS);
        } else if (error->status == TS_INTERNAL) {
            ts_error_set("%s", error->message);
            ts_take_fault(scheduler, entry->request, entry->sent - 1, true);
        } else {
            ts_request_fail(entry->request, TS_FAIL(error->status, "%s", error->message));
        }
    }
    ts_round_batch_clear(batch);
    state->oldest_batch = (state->oldest_batch + 1) % TS_BATCHES_IN_FLIGHT;
    state->batches_in_flight--;
    if (wanted_tokens > 0) {
        make_room(scheduler, replica, wanted_tokens);
    }
    return TS_OK;
}
