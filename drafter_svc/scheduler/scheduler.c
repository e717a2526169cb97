/* The scheduler's tick, which is one pass of continuous batching, and its dealings with clients. */
#include "common/base/lifetime.h"
#include "common/base/log.h"
#include "drafter_svc/metrics.h"
#include "drafter_svc/scheduler/internal.h"
#include "kernels/base/clock.h"
#include "kernels/profile/stopwatch.h"

#include <stdlib.h>

ts_status ts_scheduler_create(const ts_link_setup *links, const ts_scheduler_options *options, ts_scheduler **out) {
    ts_scheduler *scheduler = *out = calloc(1, sizeof *scheduler);
    if (scheduler == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of memory for the scheduler");
    }
    scheduler->models = links->models;
    scheduler->options = *options;
    scheduler->drafting = (ts_drafting){.drafter = links->models->drafter,
                                        .uses_noise = !options->no_draft_noise,
                                        .merges_automatic = options->merge_lookup != TS_SWITCH_OFF,
                                        .merges_fixed = options->merge_lookup == TS_SWITCH_ON};
    TS_TRY(ts_drafting_open(&scheduler->drafting));
    ts_device *device = links->models->device;
    if (device != NULL) {
        ts_device_identity(ts_device_describe(device), scheduler->device_id);
        TS_TRY(ts_stopwatch_start(device, &scheduler->drafter_device_seconds));
    }
    return ts_verifier_pool_open(&scheduler->pool, links, options->verifiers, options->resolve_interval);
}

/* Takes the request at *place off the list. */
static void remove_request(ts_scheduler *scheduler, ts_request **place) {
    ts_request *request = *place;
    *place = request->next;
    ts_drafting_stop(&scheduler->drafting, request);
    ts_request_destroy(request);
}

void ts_scheduler_destroy(ts_scheduler *scheduler) {
    if (scheduler == NULL) {
        return;
    }
    ts_error_set("the drafter is shutting down");
    while (scheduler->requests != NULL) {
        remove_request(scheduler, &scheduler->requests);
    }
    ts_verifier_pool_close(&scheduler->pool);
    ts_drafting_close(&scheduler->drafting);
    free(scheduler);
}

/* Clients. */

/* Gives the end of the list, unless a new request must be refused. */
static ts_status find_place(ts_scheduler *scheduler, ts_request ***end) {
    int waiting = 0;
    for (*end = &scheduler->requests; **end != NULL; *end = &(**end)->next) {
        waiting += (**end)->placement.replica == NULL;
    }
    if (!scheduler->draining && waiting < scheduler->options.max_queue) {
        return TS_OK;
    }
    ts_metric_add(ts_metrics()->refused, 1);
    return scheduler->draining
               ? TS_FAIL(TS_UNAVAILABLE, "the drafter is shutting down")
               : TS_FAIL(TS_EXHAUSTED, "the queue has reached its limit of %d requests", scheduler->options.max_queue);
}

ts_status ts_scheduler_submit(ts_scheduler *scheduler, const ts_client_kind *kind, void *client) {
    ts_request **end;
    TS_TRY(find_place(scheduler, &end));
    *end = ts_request_create(kind, client, !scheduler->options.no_request_log);
    return TS_OK;
}

/* The max_tokens for a request that wants no limit: what every verifier that could hold its prompt has room for. */
static uint32_t room_after(const ts_scheduler *scheduler, size_t prompt_tokens) {
    uint32_t context = UINT32_MAX;
    for (const ts_replica *replica = scheduler->pool.first; replica != NULL; replica = replica->next) {
        uint32_t held = replica->link.welcome.max_context;
        context = held > prompt_tokens && held < context ? held : context;
    }
    context = context == UINT32_MAX ? scheduler->last_context : context;
    return context > prompt_tokens ? context - (uint32_t)prompt_tokens : 1;
}

static void receive_input(const ts_scheduler *scheduler, ts_request *request) {
    const ts_generate_request *input = ts_request_receive(request);
    if (input != NULL) {
        uint32_t max_tokens = input->max_tokens > 0 ? input->max_tokens : room_after(scheduler, input->token_count);
        int budget = input->has_budget ? (int)input->budget : scheduler->options.default_budget;
        ts_request_start(request, &scheduler->models->text, input, max_tokens,
                         scheduler->models->drafter != NULL ? budget : 0);
    }
}

static void serve_clients(ts_scheduler *scheduler) {
    for (ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        ts_request_write(request);
        if (request->client != NULL && request->phase == TS_REQUEST_ARRIVING) {
            receive_input(scheduler, request);
        }
    }
}

/* It also frees the draft cache of the requests that have just gone to sleep. */
static void catch_up(ts_scheduler *scheduler) {
    int count = 0;
    for (ts_request *request = scheduler->requests; request != NULL && count < TS_MAX_BATCH_TREES;
         request = request->next) {
        if (ts_drafting_is_behind(&scheduler->drafting, request)) {
            scheduler->chosen[count++] = request;
        }
    }
    ts_drafting_catch_up(&scheduler->drafting, scheduler->chosen, count);
    for (ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        if (request->draft != NULL && request->placement.asleep) {
            request->placement.features_from = ts_drafting_stop(&scheduler->drafting, request);
        }
    }
}

/* Frees, on both sides, the requests whose calls are over, once no verifier owes them anything. */
static void clear_away(ts_scheduler *scheduler) {
    for (ts_request **place = &scheduler->requests; *place != NULL;) {
        ts_request *request = *place;
        ts_assignment *placement = &request->placement;
        if (request->client == NULL && request->phase == TS_REQUEST_PREFILLING && !placement->released) {
            ts_replica_release(placement->replica, placement->id);
            placement->released = true;
        }
        if (request->client != NULL || request->phase == TS_REQUEST_PREFILLING ||
            request->phase == TS_REQUEST_VERIFYING) {
            place = &request->next;
            continue;
        }
        if (placement->replica != NULL) {
            ts_unplace(scheduler, request, !placement->released);
        }
        remove_request(scheduler, place);
    }
}

/* Verifiers. */

static void note_load(ts_replica *replica, uint32_t open_sequences) {
    int64_t others = (int64_t)open_sequences - replica->state.sequences;
    replica->state.other_sequences = others > 0 && others <= TS_MAX_BATCH_TREES ? (int)others : 0;
}

static ts_status take_answer(ts_scheduler *scheduler, ts_replica *replica) {
    ts_verify_response answer;
    bool received;
    TS_TRY(ts_link_receive(&replica->link, &answer, &received));
    if (received && answer.kind == TS_VERIFY_PREFILL) {
        return ts_take_chunk(scheduler, replica, &answer.chunk);
    }
    if (received && answer.kind == TS_VERIFY_TREES) {
        note_load(replica, answer.acceptance.open_sequences);
        return ts_take_acceptance(scheduler, replica, &answer.acceptance);
    }
    if (received) {
        note_load(replica, answer.released.open_sequences);
        replica->state.cache = answer.released;
        if (answer.released.draining) {
            ts_verifier_pool_note_draining(&scheduler->pool, replica);
        }
    }
    return TS_OK;
}

/* Returns whether it began a round. */
static bool serve_verifiers(ts_scheduler *scheduler) {
    bool started = false;
    bool any_on_gpu = false;
    for (ts_replica *replica = scheduler->pool.first; replica != NULL; replica = replica->next) {
        ts_status status = replica->link.stream != NULL ? take_answer(scheduler, replica) : TS_OK;
        if (status == TS_OK && replica->link.ready) {
            scheduler->last_context = replica->link.welcome.max_context;
            status = ts_start_round(scheduler, replica, &started);
        }
        if (status != TS_OK) {
            ts_fail_over(scheduler, replica, status);
        }
        any_on_gpu = any_on_gpu || (replica->state.sequences > 0 && replica->link.welcome.on_gpu);
    }
    ts_loop_set_spinning(scheduler->pool.setup.loop, any_on_gpu);
    return started;
}

static void update_verifier_gauges(const ts_scheduler *scheduler, const ts_drafter_metrics *metrics) {
    ts_cache_tokens tokens = {0};
    int set_aside = 0;
    double now = ts_clock_seconds();
    for (const ts_replica *replica = scheduler->pool.first; replica != NULL; replica = replica->next) {
        if (ts_replica_is_usable(&scheduler->pool, replica)) {
            tokens.total += replica->state.cache.total_cache_tokens;
            tokens.free += replica->state.cache.free_cache_tokens;
            tokens.cached += replica->state.cache.cached_tokens;
            set_aside += ts_replica_is_set_aside(replica, now);
        }
    }
    ts_metric_set(metrics->verifiers, scheduler->usable);
    ts_metric_set(metrics->set_aside, set_aside);
    ts_cache_metrics_update(&metrics->cache, tokens);
}

static void update_gauges(const ts_scheduler *scheduler) {
    int running = 0;
    int waiting = 0;
    for (const ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        running += request->placement.replica != NULL;
        waiting += request->placement.replica == NULL;
    }
    const ts_drafter_metrics *metrics = ts_metrics();
    ts_metric_set(metrics->running, running);
    ts_metric_set(metrics->waiting, waiting);
    update_verifier_gauges(scheduler, metrics);
    const ts_drafter *drafter = scheduler->drafting.drafter;
    if (drafter != NULL && drafter->pages != NULL) {
        ts_cache_metrics_update(&metrics->draft_cache, ts_cache_tokens_of(drafter->pages));
    }
}

bool ts_scheduler_tick(ts_scheduler *scheduler) {
    /* The next trees go first, so that the verifiers work while clients are written to. */
    bool started = serve_verifiers(scheduler);
    serve_clients(scheduler);
    catch_up(scheduler);
    clear_away(scheduler);
    for (ts_replica *replica = scheduler->pool.first; replica != NULL; replica = replica->next) {
        ts_replica_send_releases(replica);
    }
    ts_verifier_pool_update(&scheduler->pool, scheduler->has_stranded);
    scheduler->usable = ts_verifier_pool_usable(&scheduler->pool);
    ts_admit(scheduler);
    update_gauges(scheduler);
    return started;
}

ts_status ts_scheduler_await(ts_scheduler *scheduler, int seconds) {
    double start = ts_clock_seconds();
    scheduler->pool.starting = true;
    ts_scheduler_tick(scheduler);
    for (bool told = false; scheduler->usable == 0 && !ts_lifetime_stopping();) {
        TS_TRY(ts_verifier_pool_check_refusals(&scheduler->pool));
        if (ts_clock_seconds() > start + seconds) {
            return TS_FAIL(TS_UNAVAILABLE, "no verifier answered at %s within %d s: %s", scheduler->options.verifiers,
                           seconds, scheduler->pool.last_failure);
        }
        if (!told && ts_clock_seconds() > start + 0.2) {
            ts_log_info("waiting up to %d s for the verifier at %s", seconds, scheduler->options.verifiers);
            told = true;
        }
        ts_loop_wait(scheduler->pool.setup.loop);
        ts_scheduler_tick(scheduler);
    }
    scheduler->pool.starting = false;
    return TS_OK;
}

bool ts_scheduler_is_serving(const ts_scheduler *scheduler) {
    return scheduler->usable > 0 && !scheduler->draining;
}

int ts_scheduler_context(const ts_scheduler *scheduler) {
    uint32_t most = 0;
    for (const ts_replica *replica = scheduler->pool.first; replica != NULL; replica = replica->next) {
        uint32_t held = replica->link.welcome.max_context;
        most = ts_replica_is_usable(&scheduler->pool, replica) && held > most ? held : most;
    }
    most = most > 0 ? most : scheduler->last_context;
    int context = scheduler->models->text.max_context;
    return most > 0 && most < (uint32_t)context ? (int)most : context;
}

int ts_scheduler_drain(ts_scheduler *scheduler) {
    scheduler->draining = true;
    int open = 0;
    for (const ts_request *request = scheduler->requests; request != NULL; request = request->next) {
        open += request->client != NULL;
    }
    return open;
}
