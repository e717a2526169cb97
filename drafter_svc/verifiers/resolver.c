#include "drafter_svc/verifiers/resolver.h"

#include "common/net/address.h"

#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct ts_resolver {
    const char *names;
    int interval_seconds;
    pthread_t thread;
    ts_buffer known; /* the thread's */

    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t wake;
    bool stopping;
    ts_buffer update;
    atomic_bool has_update;
};

/* Reads the name at *cursor, without the spaces around it, and moves on. NULL follows the last. */
static ts_endpoint next_name(const char **cursor) {
    const char *start = *cursor + strspn(*cursor, " ");
    int bytes = (int)strcspn(start, ",");
    *cursor = start[bytes] == ',' ? start + bytes + 1 : NULL;
    while (bytes > 0 && start[bytes - 1] == ' ') {
        bytes--;
    }
    ts_endpoint endpoint = {0};
    snprintf(endpoint.name, sizeof endpoint.name, "%.*s", bytes, start);
    return endpoint;
}

ts_status ts_resolver_check(const char *names) {
    for (int count = 1; names != NULL; count++) {
        ts_endpoint endpoint = next_name(&names);
        TS_TRY(ts_address_check(endpoint.name, NULL));
        if (count > TS_MAX_VERIFIERS) {
            return TS_FAIL(TS_INVALID, "the list has more than %d addresses", TS_MAX_VERIFIERS);
        }
    }
    return TS_OK;
}

static ts_status add_places(ts_endpoint endpoint, const struct addrinfo *place, ts_buffer *out) {
    for (; place != NULL && out->bytes < TS_MAX_VERIFIERS * sizeof endpoint; place = place->ai_next) {
        char host[INET6_ADDRSTRLEN + 32];
        char port[8];
        if (getnameinfo(place->ai_addr, place->ai_addrlen, host, sizeof host, port, sizeof port,
                        NI_NUMERICHOST | NI_NUMERICSERV) == 0) {
            bool bracketed = place->ai_family == AF_INET6;
            snprintf(endpoint.address, sizeof endpoint.address, "%s%s%s:%s", bracketed ? "[" : "", host,
                     bracketed ? "]" : "", port);
            TS_TRY(ts_buffer_append(out, &endpoint, sizeof endpoint));
        }
    }
    return TS_OK;
}

static ts_status add_name(const ts_resolver *self, ts_endpoint endpoint, ts_buffer *out) {
    struct addrinfo *places;
    if (ts_address_resolve(endpoint.name, &places) == TS_OK) {
        ts_status status = add_places(endpoint, places, out);
        freeaddrinfo(places);
        return status;
    }
    size_t before = out->bytes;
    const ts_endpoint *known = self->known.data;
    for (size_t i = 0; i < self->known.bytes / sizeof *known; i++) {
        if (strcmp(known[i].name, endpoint.name) == 0 && out->bytes < TS_MAX_VERIFIERS * sizeof endpoint) {
            TS_TRY(ts_buffer_append(out, &known[i], sizeof *known));
        }
    }
    return out->bytes > before ? TS_OK : ts_buffer_append(out, &endpoint, sizeof endpoint);
}

static void resolve_all(ts_resolver *self) {
    ts_buffer found = {0};
    ts_status status = TS_OK;
    for (const char *cursor = self->names; cursor != NULL && status == TS_OK;) {
        status = add_name(self, next_name(&cursor), &found);
    }
    if (status != TS_OK) {
        ts_buffer_free(&found);
        return;
    }
    ts_buffer_free(&self->known);
    self->known = found;
    pthread_mutex_lock(&self->lock);
    self->update.bytes = 0;
    self->has_update = ts_buffer_append(&self->update, found.data, found.bytes) == TS_OK;
    pthread_mutex_unlock(&self->lock);
}

static void *run(void *context) {
    ts_resolver *self = context;
    for (bool stopping = false; !stopping;) {
        resolve_all(self);
        struct timespec next;
        clock_gettime(CLOCK_MONOTONIC, &next);
        next.tv_sec += self->interval_seconds;
        pthread_mutex_lock(&self->lock);
        while (!self->stopping && pthread_cond_timedwait(&self->wake, &self->lock, &next) == 0) {
        }
        stopping = self->stopping;
        pthread_mutex_unlock(&self->lock);
    }
    return NULL;
}

static void release(ts_resolver *self) {
    pthread_cond_destroy(&self->wake);
    pthread_mutex_destroy(&self->lock);
    ts_buffer_free(&self->known);
    ts_buffer_free(&self->update);
    free(self);
}

ts_status ts_resolver_create(const char *names, int interval_seconds, ts_resolver **out) {
    ts_resolver *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    self->names = names;
    self->interval_seconds = interval_seconds;
    pthread_mutex_init(&self->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&self->wake, &monotonic);
    pthread_condattr_destroy(&monotonic);
    if (pthread_create(&self->thread, NULL, run, self) != 0) {
        release(self);
        return TS_FAIL(TS_EXHAUSTED, "cannot start the thread that resolves names");
    }
    *out = self;
    return TS_OK;
}

void ts_resolver_destroy(ts_resolver *resolver) {
    if (resolver == NULL) {
        return;
    }
    pthread_mutex_lock(&resolver->lock);
    resolver->stopping = true;
    pthread_cond_signal(&resolver->wake);
    pthread_mutex_unlock(&resolver->lock);
    pthread_join(resolver->thread, NULL);
    release(resolver);
}

bool ts_resolver_take(ts_resolver *resolver, ts_buffer *endpoints) {
    if (!resolver->has_update) {
        return false;
    }
    pthread_mutex_lock(&resolver->lock);
    bool taken = resolver->has_update;
    *endpoints = resolver->update;
    resolver->update = (ts_buffer){0};
    resolver->has_update = false;
    pthread_mutex_unlock(&resolver->lock);
    return taken;
}
