#include "verifier_svc/ranks/heartbeat.h"

#include "kernels/base/clock.h"
#include "verifier_svc/ranks/sockets.h"

#include <poll.h>
#include <sys/socket.h>

void ts_heartbeat_peers_init(ts_heartbeat_peers *all, const ts_links *links, int own_rank) {
    all->count = 0;
    for (int rank = 1; rank < TS_MAX_RANKS; rank++) {
        int socket = links->sockets[rank][TS_HEARTBEAT];
        if (socket != TS_NO_SOCKET) {
            all->peers[all->count++] = (ts_heartbeat_peer){.rank = own_rank == 0 ? rank : 0, .socket = socket};
        }
    }
}

void ts_heartbeat_send(const ts_heartbeat_peers *all, const ts_heartbeat *heartbeat) {
    ts_patience none = ts_patience_for(0);
    for (const ts_heartbeat_peer *peer = all->peers; peer < all->peers + all->count; peer++) {
        /* A socket stops being writable well before it is full, so heartbeats go whole and the last one still has room.
         * A failure shows when the connection is next read. */
        if (heartbeat->verdict != TS_RUNNING || ts_socket_wait(peer->socket, POLLOUT, none) == TS_OK) {
            ts_socket_send(peer->socket, heartbeat, sizeof *heartbeat, none);
        }
    }
}

void ts_heartbeat_wait(const ts_heartbeat_peers *all, int alarm, int milliseconds) {
    struct pollfd watched[TS_MAX_RANKS + 1] = {{.fd = alarm, .events = POLLIN}};
    for (int i = 0; i < all->count; i++) {
        watched[i + 1] = (struct pollfd){.fd = all->peers[i].socket, .events = POLLIN};
    }
    poll(watched, (nfds_t)all->count + 1, milliseconds);
}

bool ts_heartbeat_receive(ts_heartbeat_peer *peer) {
    peer->closed = !ts_socket_fill(peer->socket, &peer->arriving, sizeof peer->arriving, &peer->filled);
    if (peer->filled < sizeof peer->arriving) {
        return false;
    }
    peer->filled = 0;
    peer->latest = peer->arriving;
    peer->latest.cause[TS_CAUSE_BYTES - 1] = '\0';
    return true;
}

void ts_heartbeat_part(ts_heartbeat_peers *all, const ts_heartbeat *last, double seconds) {
    ts_patience patience = ts_patience_for(seconds);
    ts_heartbeat_send(all, last);
    for (int i = 0; i < all->count; i++) {
        shutdown(all->peers[i].socket, SHUT_WR);
    }
    for (ts_heartbeat_peer *peer = all->peers; peer < all->peers + all->count; peer++) {
        while (!peer->closed && ts_clock_seconds() < patience.deadline) {
            ts_socket_wait(peer->socket, POLLIN, patience);
            ts_heartbeat_receive(peer);
        }
    }
}
