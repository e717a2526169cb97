#include "verifier_svc/ranks/rendezvous.h"

#include "common/base/log.h"
#include "kernels/base/clock.h"
#include "verifier_svc/ranks/cipher.h"
#include "verifier_svc/ranks/sockets.h"

#include <poll.h>

enum {
    RETRY_MILLISECONDS = 100,
    ATTEMPT_SECONDS = 5,
};

void ts_links_init(ts_links *links) {
    for (int rank = 0; rank < TS_MAX_RANKS; rank++) {
        links->sockets[rank][TS_COMMANDS] = links->sockets[rank][TS_HEARTBEAT] = TS_NO_SOCKET;
    }
}

void ts_links_close_rank(ts_links *links, int rank) {
    ts_socket_close(&links->sockets[rank][TS_COMMANDS]);
    ts_socket_close(&links->sockets[rank][TS_HEARTBEAT]);
}

ts_greeting ts_greeting_of(int ranks, int rank, ts_channel channel) {
    ts_greeting greeting = {.magic = "treespec ranks", .ranks = ranks, .rank = rank, .channel = channel};
    snprintf(greeting.version, sizeof greeting.version, "%s (wire format %d)", TS_VERSION, TS_RANKS_WIRE_FORMAT);
    return greeting;
}

/* A refusal is TS_MISMATCH. */
static ts_status await_admission(int socket, ts_patience patience) {
    ts_admission admission;
    TS_TRY(ts_socket_receive(socket, &admission, sizeof admission, patience));
    if (admission.refusal[0] != '\0') {
        return TS_FAIL(TS_MISMATCH, "%.*s", (int)sizeof admission.refusal, admission.refusal);
    }
    return TS_OK;
}

static ts_status shake_hands(int socket, const char *token, ts_patience patience) {
    TS_TRY(ts_cipher_attach(socket, token, true));
    for (;;) {
        short awaited;
        TS_TRY(ts_cipher_shake(socket, &awaited));
        if (awaited == 0) {
            return TS_OK;
        }
        TS_TRY(ts_socket_wait(socket, awaited, patience));
    }
}

static ts_status try_once(const ts_tp_group_options *options, const ts_greeting *greeting, int *socket) {
    ts_patience patience = ts_patience_for(ATTEMPT_SECONDS);
    TS_TRY(ts_socket_connect(options->leader, patience, socket));
    TS_TRY(options->token != NULL ? shake_hands(*socket, options->token, patience) : TS_OK);
    TS_TRY(ts_socket_send(*socket, greeting, sizeof *greeting, patience));
    return await_admission(*socket, patience);
}

/* Rank 0 may start later than this host, and its name may not resolve until then. */
static ts_status keep_trying(const ts_tp_group_options *options, ts_greeting greeting, double deadline, int *socket) {
    for (;;) {
        ts_status status = try_once(options, &greeting, socket);
        if (status != TS_UNAVAILABLE || ts_clock_seconds() >= deadline) {
            return status;
        }
        ts_socket_close(socket);
        poll(NULL, 0, RETRY_MILLISECONDS);
    }
}

static ts_status join(const ts_tp_group_options *options, int ranks, ts_links *links) {
    ts_patience patience = ts_patience_for(options->join_timeout);
    int end = options->first_rank + options->local_ranks;
    for (int rank = options->first_rank; rank < end; rank++) {
        for (ts_channel channel = TS_COMMANDS; channel < TS_CHANNELS; channel++) {
            TS_TRY(keep_trying(options, ts_greeting_of(ranks, rank, channel), patience.deadline,
                               &links->sockets[rank][channel]));
        }
    }
    ts_log_info("reached rank 0; waiting for all %d ranks", ranks);
    for (int rank = options->first_rank; rank < end; rank++) {
        TS_TRY(await_admission(links->sockets[rank][TS_COMMANDS], patience));
    }
    return TS_OK;
}

ts_status ts_rendezvous_as_follower(const ts_tp_group_options *options, int ranks, ts_links *links) {
    ts_log_info("looking for rank 0 at %s", options->leader);
    double started = ts_clock_seconds();
    ts_status status = join(options, ranks, links);
    if (status != TS_OK) {
        ts_error_set("cannot join rank 0 at %s, after %.0f s: %s", options->leader, ts_clock_seconds() - started,
                     ts_error_message());
    }
    return status;
}
