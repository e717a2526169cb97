#include "drafter_svc/verifiers/pool.h"

#include "common/base/log.h"
#include "kernels/base/clock.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double RECONNECT_SECONDS = 1;
static const double URGENT_RECONNECT_SECONDS = 0.1;
static const double FIRST_ASIDE_SECONDS = 2;
static const double MOST_ASIDE_SECONDS = 512;

ts_status ts_verifier_pool_open(ts_verifier_pool *pool, const ts_link_setup *setup, const char *names,
                                int resolve_seconds) {
    pool->setup = *setup;
    snprintf(pool->last_failure, sizeof pool->last_failure, "it did not answer Hello");
    return ts_resolver_create(names, resolve_seconds, &pool->resolver);
}

static void remove_replica(ts_replica **place) {
    ts_replica *replica = *place;
    *place = replica->next;
    ts_link_close(&replica->link);
    for (int i = 0; i < TS_BATCHES_IN_FLIGHT; i++) {
        ts_round_batch_free(&replica->batches[i]);
    }
    ts_buffer_free(&replica->releases);
    free(replica);
}

void ts_verifier_pool_close(ts_verifier_pool *pool) {
    ts_error_set("the drafter is shutting down");
    while (pool->first != NULL) {
        remove_replica(&pool->first);
    }
    ts_resolver_destroy(pool->resolver);
}

static void list_endpoint(ts_verifier_pool *pool, const ts_endpoint *endpoint) {
    ts_replica **place = &pool->first;
    while (*place != NULL && strcmp((*place)->endpoint.address, endpoint->address) != 0) {
        place = &(*place)->next;
    }
    if (*place == NULL) {
        *place = calloc(1, sizeof **place);
        if (*place == NULL) {
            return; /* until the names are next resolved */
        }
        (*place)->endpoint = *endpoint;
        (*place)->link =
            (ts_link){.setup = &pool->setup, .address = (*place)->endpoint.address, .name = (*place)->endpoint.name};
    }
    (*place)->listed = true;
}

static void follow_names(ts_verifier_pool *pool) {
    ts_buffer update = {0};
    if (ts_resolver_take(pool->resolver, &update)) {
        for (ts_replica *replica = pool->first; replica != NULL; replica = replica->next) {
            replica->listed = false;
        }
        const ts_endpoint *endpoints = update.data;
        for (size_t i = 0; i < update.bytes / sizeof *endpoints; i++) {
            if (endpoints[i].address[0] != '\0') {
                list_endpoint(pool, &endpoints[i]);
            } else {
                snprintf(pool->last_failure, sizeof pool->last_failure, "the name %s does not resolve",
                         endpoints[i].name);
            }
        }
    }
    ts_buffer_free(&update);
}

static bool is_paused(const ts_replica *replica, double now) {
    return replica->link.ready && replica->set_aside.instance == replica->link.welcome.instance_id &&
           now < replica->set_aside.end_time;
}

static int count_votes(const ts_verifier_pool *pool, const char *digest, double now) {
    int votes = 0;
    for (const ts_replica *replica = pool->first; replica != NULL && digest[0] != '\0'; replica = replica->next) {
        votes += ts_replica_is_usable(pool, replica) && !is_paused(replica, now) &&
                 strcmp(replica->link.welcome.weights_digest, digest) == 0;
    }
    return votes;
}

/* An older verifier names no weights, and so is never odd. */
static bool has_other_weights(const ts_verifier_pool *pool, const ts_replica *replica) {
    const char *digest = replica->link.welcome.weights_digest;
    return replica->link.ready && digest[0] != '\0' && strcmp(digest, pool->weights_digest) != 0;
}

static void choose_weights(ts_verifier_pool *pool, double now) {
    for (const ts_replica *replica = pool->first; replica != NULL; replica = replica->next) {
        const char *digest = replica->link.welcome.weights_digest;
        if (has_other_weights(pool, replica) &&
            count_votes(pool, digest, now) > count_votes(pool, pool->weights_digest, now)) {
            if (pool->weights_digest[0] != '\0') {
                ts_log_info("new requests now get the weights %.32s, in place of %.32s", digest, pool->weights_digest);
            }
            snprintf(pool->weights_digest, sizeof pool->weights_digest, "%s", digest);
        }
    }
    for (ts_replica *replica = pool->first; replica != NULL; replica = replica->next) {
        bool is_odd = pool->weights_digest[0] != '\0' && has_other_weights(pool, replica);
        if (is_odd && !replica->is_odd) {
            ts_log_error("the verifier at %s is set aside, as its weights are %.32s and the others' are %.32s",
                         replica->link.address, replica->link.welcome.weights_digest, pool->weights_digest);
        }
        replica->is_odd = is_odd;
    }
}

void ts_verifier_pool_update(ts_verifier_pool *pool, bool urgent) {
    follow_names(pool);
    double now = ts_clock_seconds();
    choose_weights(pool, now);
    for (ts_replica **place = &pool->first; *place != NULL;) {
        ts_replica *replica = *place;
        if (!replica->listed && replica->state.sequences == 0) {
            ts_log_info("%s no longer resolves to %s", replica->endpoint.name, replica->endpoint.address);
            remove_replica(place);
            continue;
        }
        if (replica->link.stream == NULL &&
            now >=
                replica->link.open_time + (urgent || pool->starting ? URGENT_RECONNECT_SECONDS : RECONNECT_SECONDS)) {
            ts_status status = ts_link_open(&replica->link);
            if (status != TS_OK) {
                ts_verifier_pool_drop(pool, replica, status);
            }
        }
        place = &replica->next;
    }
}

void ts_verifier_pool_drop(ts_verifier_pool *pool, ts_replica *replica, ts_status failure) {
    ts_link *link = &replica->link;
    const char *what = failure == TS_UNAVAILABLE ? "cannot reach" : "cannot use";
    ts_error_set("%s the verifier at %s: %s", link->ready ? "lost" : what, link->address, ts_error_message());
    /* Tries that keep failing in the same way are logged once. */
    bool is_news = link->ready || failure != replica->failure;
    if (is_news && !pool->starting) {
        ts_log_error("%s", ts_error_message());
    }
    snprintf(pool->last_failure, sizeof pool->last_failure, "%s", ts_error_message());
    replica->failure = link->ready ? TS_UNAVAILABLE : failure;
    ts_link_close(link);
}

void ts_verifier_pool_note_draining(ts_verifier_pool *pool, ts_replica *replica) {
    replica->state.draining = true;
    snprintf(pool->last_failure, sizeof pool->last_failure, "the verifier at %s is shutting down",
             replica->link.address);
}

void ts_replica_forget(ts_replica *replica) {
    for (int i = 0; i < TS_BATCHES_IN_FLIGHT; i++) {
        ts_round_batch_clear(&replica->batches[i]);
    }
    replica->releases.bytes = 0;
    memset(&replica->state, 0, sizeof replica->state);
}

static bool takes_requests(const ts_replica *replica) {
    return replica->link.ready && replica->listed && !replica->state.draining;
}

bool ts_replica_is_usable(const ts_verifier_pool *pool, const ts_replica *replica) {
    uint64_t instance = replica->link.welcome.instance_id;
    for (const ts_replica *earlier = pool->first; earlier != replica && instance != 0; earlier = earlier->next) {
        if (earlier->link.welcome.instance_id == instance && takes_requests(earlier)) {
            return false;
        }
    }
    return takes_requests(replica);
}

int ts_verifier_pool_usable(const ts_verifier_pool *pool) {
    int count = 0;
    for (const ts_replica *replica = pool->first; replica != NULL; replica = replica->next) {
        count += ts_replica_is_usable(pool, replica);
    }
    return count;
}

bool ts_replica_is_set_aside(const ts_replica *replica, double now) {
    return replica->is_odd || is_paused(replica, now);
}

void ts_replica_set_aside(ts_replica *replica, const char *cause) {
    double now = ts_clock_seconds();
    if (is_paused(replica, now)) {
        return;
    }
    bool relapses = is_paused(replica, now - MOST_ASIDE_SECONDS);
    replica->set_aside.instance = replica->link.welcome.instance_id;
    replica->set_aside.seconds =
        relapses ? fmin(2 * replica->set_aside.seconds, MOST_ASIDE_SECONDS) : FIRST_ASIDE_SECONDS;
    replica->set_aside.end_time = now + replica->set_aside.seconds;
    ts_log_error("the verifier at %s is set aside for %.0f s, as another served a request that it failed: %s",
                 replica->link.address, replica->set_aside.seconds, cause);
}

ts_status ts_verifier_pool_check_refusals(const ts_verifier_pool *pool) {
    for (const ts_replica *replica = pool->first; replica != NULL; replica = replica->next) {
        if (replica->failure == TS_OK || replica->failure == TS_UNAVAILABLE) {
            return TS_OK;
        }
    }
    return pool->first == NULL ? TS_OK : TS_FAIL(pool->first->failure, "%s", pool->last_failure);
}

static void send_release(ts_replica *replica, const uint64_t *ids, size_t count) {
    ts_link_send(&replica->link, &(ts_verify_request){TS_VERIFY_RELEASE, .release = {ids, count}});
    replica->state.retry_time = 0;
}

void ts_replica_release(ts_replica *replica, uint64_t id) {
    if (ts_buffer_append(&replica->releases, &id, sizeof id) != TS_OK) {
        send_release(replica, &id, 1);
    }
}

void ts_replica_send_releases(ts_replica *replica) {
    if (replica->releases.bytes > 0) {
        send_release(replica, replica->releases.data, replica->releases.bytes / sizeof(uint64_t));
        replica->releases.bytes = 0;
    }
}
