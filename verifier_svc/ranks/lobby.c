/* Rank 0's side of the rendezvous. It never waits on one connection, so a stray or silent one holds up no other. */
#include "common/base/log.h"
#include "common/net/address.h"
#include "kernels/base/clock.h"
#include "verifier_svc/ranks/cipher.h"
#include "verifier_svc/ranks/rendezvous.h"
#include "verifier_svc/ranks/sockets.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

enum {
    MAX_CALLERS = 64,
    POLL_MILLISECONDS = 100,
};

/* A connection that has not yet said who it is. */
typedef struct caller {
    int socket;
    bool has_spoken;
    short handshake_awaits; /* poll events, while a TLS handshake is under way */
    size_t filled;
    ts_greeting greeting;
} caller;

typedef struct lobby {
    int listener;
    const char *token; /* or NULL */
    int first_remote, ranks;
    ts_links *links;
    caller callers[MAX_CALLERS];
    int next_caller; /* the places are used in turn, so a new caller displaces the oldest */
} lobby;

/* A status other than TS_OK goes out as the thread's error message, which is kept. */
static void answer(int socket, ts_status status) {
    ts_admission admission = {0};
    snprintf(admission.refusal, sizeof admission.refusal, "%s", status == TS_OK ? "" : ts_error_message());
    if (ts_socket_send(socket, &admission, sizeof admission, ts_patience_for(0)) != TS_OK) {
        ts_error_set("%s", admission.refusal);
    }
}

/* Fails with TS_INVALID for a caller that has no place here, and TS_MISMATCH for a rank that cannot work with us. */
static ts_status judge(const lobby *self, const ts_greeting *theirs, const ts_greeting *ours) {
    int rank = theirs->rank;
    if (rank < 0 || rank >= self->ranks || theirs->channel < 0 || theirs->channel >= TS_CHANNELS) {
        return TS_FAIL(TS_INVALID, "there is no rank %d among %d ranks", rank, self->ranks);
    }
    const int *held = self->links->sockets[rank];
    if (rank < self->first_remote || held[theirs->channel] != TS_NO_SOCKET) {
        return TS_FAIL(TS_INVALID, "rank %d has already joined", rank);
    }
    if (theirs->channel == TS_HEARTBEAT && held[TS_COMMANDS] == TS_NO_SOCKET) {
        return TS_FAIL(TS_INVALID, "rank %d has lost its first connection", rank);
    }
    if (strncmp(theirs->version, ours->version, sizeof ours->version) != 0) {
        return TS_FAIL(TS_MISMATCH, "rank %d has version %.*s, but rank 0 has %s", rank, (int)sizeof theirs->version,
                       theirs->version, ours->version);
    }
    if (theirs->ranks != self->ranks) {
        return TS_FAIL(TS_MISMATCH, "rank %d has --ranks %d, but rank 0 has %d", rank, theirs->ranks, self->ranks);
    }
    return TS_OK;
}

/* Goes on with the caller's TLS handshake, if it began one. Fails if the caller is to be dropped. */
static ts_status shake_hands(const lobby *self, caller *from) {
    unsigned char first = 0;
    if (!from->has_spoken && recv(from->socket, &first, 1, MSG_PEEK | MSG_DONTWAIT) == 1) {
        from->has_spoken = true;
    }
    if (first == TS_TLS_FIRST_BYTE) {
        if (self->token == NULL) {
            answer(from->socket, TS_FAIL(TS_INVALID, "rank 0 has no --token-file"));
            return TS_INVALID;
        }
        TS_TRY(ts_cipher_attach(from->socket, self->token, false));
        from->handshake_awaits = POLLIN;
    }
    return from->handshake_awaits != 0 ? ts_cipher_shake(from->socket, &from->handshake_awaits) : TS_OK;
}

static ts_status hear(lobby *self, caller *from) {
    if (shake_hands(self, from) != TS_OK) {
        ts_socket_close(&from->socket);
        return TS_OK;
    }
    if (from->handshake_awaits != 0) {
        return TS_OK;
    }
    const ts_greeting *greeting = &from->greeting;
    bool open = ts_socket_fill(from->socket, &from->greeting, sizeof *greeting, &from->filled);
    if (open && from->filled < sizeof *greeting) {
        return TS_OK;
    }
    ts_greeting ours = ts_greeting_of(self->ranks, 0, TS_COMMANDS);
    ts_status status = TS_INVALID;
    if (open && memcmp(greeting->magic, ours.magic, sizeof ours.magic) == 0) {
        /* Before all else, so that a stranger can neither learn about the group nor stop its start. */
        bool stranger = self->token != NULL && !ts_cipher_covers(from->socket);
        status =
            stranger ? TS_FAIL(TS_INVALID, "rank 0 needs its token; see --token-file") : judge(self, greeting, &ours);
        answer(from->socket, status);
    }
    if (status == TS_OK) {
        self->links->sockets[greeting->rank][greeting->channel] = from->socket;
        from->socket = TS_NO_SOCKET;
    }
    ts_socket_close(&from->socket);
    return status == TS_MISMATCH ? status : TS_OK;
}

static ts_status take_turn(lobby *self) {
    struct pollfd watched[TS_MAX_RANKS + MAX_CALLERS + 1];
    struct pollfd *callers = watched + self->ranks;
    for (int rank = 0; rank < self->ranks; rank++) {
        watched[rank] = (struct pollfd){.fd = self->links->sockets[rank][TS_COMMANDS], .events = POLLIN};
    }
    for (int i = 0; i < MAX_CALLERS; i++) {
        const caller *each = &self->callers[i];
        callers[i] =
            (struct pollfd){.fd = each->socket, .events = each->handshake_awaits == POLLOUT ? POLLOUT : POLLIN};
    }
    callers[MAX_CALLERS] = (struct pollfd){.fd = self->listener, .events = POLLIN};
    poll(watched, (nfds_t)self->ranks + MAX_CALLERS + 1, POLL_MILLISECONDS);

    /* A rank that has joined says nothing until all have. So this one has left, and another may take its place. */
    for (int rank = 0; rank < self->ranks; rank++) {
        if (watched[rank].revents != 0) {
            ts_links_close_rank(self->links, rank);
        }
    }
    for (int i = 0; i < MAX_CALLERS; i++) {
        TS_TRY(callers[i].revents != 0 ? hear(self, &self->callers[i]) : TS_OK);
    }
    int socket = ts_socket_accept(self->listener);
    if (socket != TS_NO_SOCKET) {
        caller *place = &self->callers[self->next_caller];
        self->next_caller = (self->next_caller + 1) % MAX_CALLERS;
        ts_socket_close(&place->socket);
        *place = (caller){.socket = socket};
    }
    return TS_OK;
}

static ts_status wait_for_all(lobby *self, int seconds) {
    double deadline = ts_clock_seconds() + seconds;
    for (;;) {
        char missing[TS_MAX_RANKS * sizeof ", 15"];
        int count = 0;
        for (int rank = self->first_remote, used = 0; rank < self->ranks; rank++) {
            if (self->links->sockets[rank][TS_HEARTBEAT] == TS_NO_SOCKET) {
                used += snprintf(missing + used, sizeof missing - used, "%s%d", count++ > 0 ? ", " : "", rank);
            }
        }
        if (count == 0) {
            return TS_OK;
        }
        if (ts_clock_seconds() >= deadline) {
            return TS_FAIL(TS_UNAVAILABLE, "rank%s %s did not join within %d s (--join-timeout)", count > 1 ? "s" : "",
                           missing, seconds);
        }
        TS_TRY(take_turn(self));
    }
}

ts_status ts_rendezvous_as_leader(const ts_tp_group_options *options, int ranks, ts_links *links) {
    lobby self = {.token = options->token, .first_remote = options->local_ranks, .ranks = ranks, .links = links};
    for (int i = 0; i < MAX_CALLERS; i++) {
        self.callers[i].socket = TS_NO_SOCKET;
    }
    TS_TRY(ts_socket_listen(options->leader, &self.listener));
    if (options->token == NULL && !ts_address_is_loopback(options->leader)) {
        ts_log_info("warning: other hosts can join as ranks at %s, since it has no token (--token-file)",
                    options->leader);
    }
    ts_log_info("waiting at %s for %d of %d ranks", options->leader, ranks - self.first_remote, ranks);
    ts_status status = wait_for_all(&self, options->join_timeout);
    ts_socket_close(&self.listener);
    for (int i = 0; i < MAX_CALLERS; i++) {
        ts_socket_close(&self.callers[i].socket);
    }
    for (int rank = self.first_remote; rank < ranks; rank++) {
        if (links->sockets[rank][TS_COMMANDS] != TS_NO_SOCKET) {
            answer(links->sockets[rank][TS_COMMANDS], status);
        }
    }
    return status;
}
