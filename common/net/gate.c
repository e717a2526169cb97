#include "common/net/gate.h"

#include "common/base/log.h"
#include "kernels/base/clock.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    PROBE_ROOM = 8,
    MOST_FAILURES = 64, /* in a row, before the listener is told that nobody is waiting */
};

static const double SWEEP_SECONDS = 0.05;

typedef struct connection {
    int socket;
    uint64_t cookie; /* The kernel's name for the socket. The library closes it unseen, and its number is used again. */
    char host[INET6_ADDRSTRLEN];
    int port;
    int holds;
    bool was_held, is_closing;
    double idle_time; /* since when it has had no hold */
} connection;

struct ts_gate {
    ts_gate *next;
    const char *name;
    int port, limit;
    int spare_file; /* It is closed to make room for refusing a connection when no other file is left. */
    double sweep_time;
    int count;
    connection connections[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* It guards all gates. */
static ts_gate *gates;

/* Connections that have been cut stay open until their library next runs, and a burst must find room meanwhile. */
int ts_gate_most_sockets(int limit) {
    return limit + limit / 2 + 4 * PROBE_ROOM;
}

int ts_gate_affordable(const char *name, int wanted, int files_in_use, double share) {
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    double needed = (ts_gate_most_sockets(wanted) + (files_in_use - 1.0) * wanted) / share;
    if ((double)files.rlim_cur < needed) {
        struct rlimit raised = {(double)files.rlim_max < needed ? files.rlim_max : (rlim_t)needed + 1, files.rlim_max};
        files = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised : files;
    }
    if ((double)files.rlim_cur >= needed) {
        return wanted;
    }
    int allowed = (int)(((double)files.rlim_cur * share - ts_gate_most_sockets(0)) / (files_in_use + 0.5));
    allowed = allowed > 1 ? allowed : 1;
    ts_log_info("warning: the limit on open files (ulimit -n) allows only %d %s connections", allowed, name);
    return allowed;
}

static int open_spare_file(void) {
    return open("/", O_PATH | O_CLOEXEC);
}

ts_status ts_gate_open(const char *name, int port, int limit, ts_gate **out) {
    ts_gate *gate = *out = calloc(1, sizeof *gate + ts_gate_most_sockets(limit) * sizeof(connection));
    if (gate == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    pthread_mutex_lock(&lock);
    *gate = (ts_gate){.next = gates, .name = name, .port = port, .limit = limit, .spare_file = open_spare_file()};
    gates = gate;
    pthread_mutex_unlock(&lock);
    return TS_OK;
}

void ts_gate_close(ts_gate *gate) {
    if (gate == NULL) {
        return;
    }
    pthread_mutex_lock(&lock);
    ts_gate **link = &gates;
    while (*link != gate) {
        link = &(*link)->next;
    }
    *link = gate->next;
    pthread_mutex_unlock(&lock);
    close(gate->spare_file);
    free(gate);
}

/* Holds. */

static uint64_t cookie_of(int socket) {
    uint64_t cookie = 0;
    return getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie}) == 0 ? cookie : 0;
}

static ts_status hold_connection(ts_gate *gate, connection *found, uint64_t *hold) {
    *hold = 0;
    if (found == NULL) {
        return TS_OK;
    }
    int in_use = 0;
    for (const connection *at = gate->connections; at < gate->connections + gate->count; at++) {
        in_use += at->holds > 0 && at != found;
    }
    if (in_use >= gate->limit) {
        return TS_FAIL(TS_EXHAUSTED, "the service has reached its limit of %d %s connections", gate->limit, gate->name);
    }
    found->holds++;
    found->was_held = true;
    *hold = found->cookie;
    return TS_OK;
}

static connection *find_socket(ts_gate *gate, int socket) {
    for (connection *at = gate->connections; at < gate->connections + gate->count; at++) {
        if (at->socket == socket) {
            return at;
        }
    }
    return NULL;
}

ts_status ts_gate_hold_socket(ts_gate *gate, int socket, uint64_t *hold) {
    pthread_mutex_lock(&lock);
    ts_status status = hold_connection(gate, find_socket(gate, socket), hold);
    pthread_mutex_unlock(&lock);
    return status;
}

ts_status ts_gate_hold_peer(ts_gate *gate, const char *peer, uint64_t *hold) {
    const char *colon = strrchr(peer, ':');
    long port = colon != NULL ? strtol(colon + 1, NULL, 10) : -1;
    connection *found = NULL;
    pthread_mutex_lock(&lock);
    for (connection *at = gate->connections; at < gate->connections + gate->count && found == NULL; at++) {
        found = at->port == port && strstr(peer, at->host) != NULL && cookie_of(at->socket) == at->cookie ? at : NULL;
    }
    ts_status status = hold_connection(gate, found, hold);
    pthread_mutex_unlock(&lock);
    return status;
}

void ts_gate_release(uint64_t hold) {
    if (hold == 0) {
        return;
    }
    pthread_mutex_lock(&lock);
    for (ts_gate *gate = gates; gate != NULL; gate = gate->next) {
        for (connection *at = gate->connections; at < gate->connections + gate->count; at++) {
            if (at->cookie == hold) {
                at->holds--;
                at->idle_time = ts_clock_seconds();
            }
        }
    }
    pthread_mutex_unlock(&lock);
}

/* Making room. */

/* Forgets the connections that have closed. Those that were not cut are asked only now and then. */
static void sweep(ts_gate *gate, double now) {
    bool all = now > gate->sweep_time + SWEEP_SECONDS;
    gate->sweep_time = all ? now : gate->sweep_time;
    for (int i = gate->count - 1; i >= 0; i--) {
        connection *at = &gate->connections[i];
        if ((all || at->is_closing) && cookie_of(at->socket) != at->cookie) {
            *at = gate->connections[--gate->count];
        }
    }
}

/* Through a copy, which cannot become another socket between the check and the cut. */
static void cut(ts_gate *gate, connection *victim) {
    int copy = fcntl(victim->socket, F_DUPFD_CLOEXEC, 0);
    if (copy >= 0 && cookie_of(copy) == victim->cookie) {
        shutdown(copy, SHUT_RDWR);
        ts_log_refusal(gate->name, "", "connection_cut", "the port is full, and this connection was idle");
    }
    victim->is_closing = copy >= 0 || errno == EBADF;
    if (copy >= 0) {
        close(copy);
    }
}

/* The one that has been idle longest goes. Those that have never been in use go first once they are many, so that a
 * flood displaces itself; a few of them are just new clients. */
static void cut_one_if_full(ts_gate *gate) {
    connection *oldest[2] = {NULL, NULL}; /* by was_held */
    int open = 0;
    int unproven = 0;
    for (connection *at = gate->connections; at < gate->connections + gate->count; at++) {
        connection **best = &oldest[at->was_held];
        open += !at->is_closing;
        unproven += !at->is_closing && !at->was_held;
        if (!at->is_closing && at->holds == 0 && (*best == NULL || at->idle_time < (*best)->idle_time)) {
            *best = at;
        }
    }
    connection *victim = oldest[oldest[true] != NULL && unproven < PROBE_ROOM + gate->limit / 4];
    if (victim != NULL && open >= gate->limit + PROBE_ROOM) {
        cut(gate, victim);
    }
}

/* Gives the port. An IPv4 address that is mapped into IPv6 is written as IPv4, as gRPC writes it. */
static int describe(const struct sockaddr_storage *address, char host[INET6_ADDRSTRLEN]) {
    const struct sockaddr_in *four = (const struct sockaddr_in *)address;
    const struct sockaddr_in6 *six = (const struct sockaddr_in6 *)address;
    if (address->ss_family == AF_INET) {
        inet_ntop(AF_INET, &four->sin_addr, host, INET6_ADDRSTRLEN);
        return ntohs(four->sin_port);
    }
    if (address->ss_family != AF_INET6) {
        return -1;
    }
    bool is_mapped = IN6_IS_ADDR_V4MAPPED(&six->sin6_addr);
    inet_ntop(is_mapped ? AF_INET : AF_INET6, six->sin6_addr.s6_addr + (is_mapped ? 12 : 0), host, INET6_ADDRSTRLEN);
    return ntohs(six->sin6_port);
}

static bool take_in(ts_gate *gate, int socket, const struct sockaddr_storage *peer) {
    double now = ts_clock_seconds();
    connection *stale = find_socket(gate, socket);
    if (stale != NULL) {
        *stale = gate->connections[--gate->count];
    }
    if (gate->count >= gate->limit + PROBE_ROOM) {
        sweep(gate, now);
        cut_one_if_full(gate);
    }
    if (gate->count == ts_gate_most_sockets(gate->limit)) {
        ts_log_refusal(gate->name, "", "connection_refused", "connections are arriving faster than they can be cut");
        return false;
    }
    connection *added = &gate->connections[gate->count++];
    *added = (connection){.socket = socket, .cookie = cookie_of(socket), .idle_time = now};
    added->port = describe(peer, added->host);
    return true;
}

/* Accepting. */

typedef int accept_function(int, struct sockaddr *, socklen_t *, int);

/* A connection that stayed in the queue would never be announced again, or for ever. */
static void refuse_without_files(ts_gate *gate, accept_function *next, int listener) {
    close(gate->spare_file);
    int socket = next(listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket >= 0) {
        close(socket);
    }
    gate->spare_file = open_spare_file();
    ts_log_refusal(gate->name, "", "connection_refused", "the process has no file left (ulimit -n)");
}

/* It fails only with EAGAIN. The listener does not block. */
static int accept_through(ts_gate *gate, accept_function *next, int listener, struct sockaddr_storage *peer,
                          socklen_t *peer_bytes, int flags) {
    for (int failures = 0; failures < MOST_FAILURES;) {
        *peer_bytes = sizeof *peer;
        int socket = next(listener, (struct sockaddr *)peer, peer_bytes, flags);
        if (socket >= 0 && take_in(gate, socket, peer)) {
            gate->spare_file = gate->spare_file >= 0 ? gate->spare_file : open_spare_file();
            return socket;
        }
        if (socket >= 0) {
            close(socket);
            continue;
        }
        bool lacks_files = errno == EMFILE || errno == ENFILE;
        if (errno == EAGAIN || poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, 0) == 0) {
            break;
        }
        if (lacks_files) {
            refuse_without_files(gate, next, listener);
        }
        failures += !lacks_files || gate->spare_file < 0;
    }
    errno = EAGAIN;
    return -1;
}

static ts_gate *gate_of(int listener) {
    struct sockaddr_storage own = {0};
    char host[INET6_ADDRSTRLEN];
    getsockname(listener, (struct sockaddr *)&own, &(socklen_t){sizeof own});
    int port = describe(&own, host);
    ts_gate *gate = gates;
    while (gate != NULL && gate->port != port) {
        gate = gate->next;
    }
    return gate;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved
int accept4(int listener, struct sockaddr *address, socklen_t *address_bytes, int flags) {
    accept_function *next = (accept_function *)dlsym(RTLD_NEXT, "accept4");
    struct sockaddr_storage peer = {0};
    socklen_t peer_bytes = 0;
    pthread_mutex_lock(&lock);
    ts_gate *gate = gate_of(listener);
    int socket = gate != NULL ? accept_through(gate, next, listener, &peer, &peer_bytes, flags) : -1;
    pthread_mutex_unlock(&lock);
    if (gate == NULL) {
        return next(listener, address, address_bytes, flags);
    }
    if (socket >= 0 && address != NULL) {
        memcpy(address, &peer, peer_bytes < *address_bytes ? peer_bytes : *address_bytes);
        *address_bytes = peer_bytes;
    }
    return socket;
}
