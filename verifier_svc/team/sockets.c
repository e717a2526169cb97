#include "verifier_svc/team/sockets.h"

#include "common/rpc/address.h"
#include "kernels/clock.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    LONGEST_POLL_MILLISECONDS = 60000
};

ts_patience ts_patience_for(double seconds) {
    return (ts_patience){.alarm = TS_NO_SOCKET, .deadline = ts_clock_seconds() + seconds};
}

void ts_socket_close(int *socket) {
    if (*socket != TS_NO_SOCKET) {
        close(*socket);
        *socket = TS_NO_SOCKET;
    }
}

ts_status ts_socket_wait(int socket, short events, ts_patience patience) {
    for (;;) {
        double left = (patience.deadline - ts_clock_seconds()) * 1e3;
        int milliseconds = left <= 0 ? 0 : left < LONGEST_POLL_MILLISECONDS ? (int)left + 1 : LONGEST_POLL_MILLISECONDS;
        struct pollfd watched[] = {{.fd = socket, .events = events}, {.fd = patience.alarm, .events = POLLIN}};
        poll(watched, 2, milliseconds);
        if (watched[0].revents != 0) {
            return TS_OK;
        }
        if (watched[1].revents != 0) {
            return TS_FAIL(TS_UNAVAILABLE, "the ranks have stopped");
        }
        if (left <= 0) {
            return TS_FAIL(TS_UNAVAILABLE, "no answer came in time");
        }
    }
}

static bool may_try_again(void) {
    return errno == EAGAIN || errno == EINTR;
}

static ts_status lost(void) {
    return TS_FAIL(TS_UNAVAILABLE, "the connection was closed");
}

ts_status ts_socket_send(int socket, const void *data, size_t bytes, ts_patience patience) {
    for (size_t done = 0; done < bytes;) {
        ssize_t sent = send(socket, (const char *)data + done, bytes - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent >= 0) {
            done += (size_t)sent;
        } else {
            TS_TRY(may_try_again() ? ts_socket_wait(socket, POLLOUT, patience) : lost());
        }
    }
    return TS_OK;
}

bool ts_socket_fill(int socket, void *data, size_t bytes, size_t *filled) {
    ssize_t got = recv(socket, (char *)data + *filled, bytes - *filled, MSG_DONTWAIT);
    if (got > 0) {
        *filled += (size_t)got;
    }
    return got > 0 || (got < 0 && may_try_again());
}

ts_status ts_socket_receive(int socket, void *data, size_t bytes, ts_patience patience) {
    double sleep_at = ts_clock_seconds() + patience.spin_seconds;
    for (size_t filled = 0; filled < bytes;) {
        if (!ts_socket_fill(socket, data, bytes, &filled)) {
            return lost();
        }
        if (filled == bytes) {
            break;
        }
        if (ts_clock_seconds() < sleep_at) {
            sched_yield();
        } else {
            TS_TRY(ts_socket_wait(socket, POLLIN, patience));
        }
    }
    return TS_OK;
}

static void switch_on(int socket, int level, int option) {
    setsockopt(socket, level, option, &(int){1}, sizeof(int));
}

static ts_status outcome(int error) {
    return error == 0 ? TS_OK : TS_FAIL(TS_UNAVAILABLE, "%s", strerror(error));
}

static ts_status listen_at(int socket, const struct addrinfo *place) {
    switch_on(socket, SOL_SOCKET, SO_REUSEADDR); /* so that a restart need not wait for the last run's connections */
    return outcome(bind(socket, place->ai_addr, place->ai_addrlen) == 0 && listen(socket, SOMAXCONN) == 0 ? 0 : errno);
}

static ts_status connect_to(int socket, const struct addrinfo *place, ts_patience patience) {
    switch_on(socket, IPPROTO_TCP, TCP_NODELAY);
    int error = connect(socket, place->ai_addr, place->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
        TS_TRY(ts_socket_wait(socket, POLLOUT, patience));
        getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    }
    return outcome(error);
}

static ts_status resolve(const char *address, struct addrinfo **out) {
    size_t host_bytes;
    TS_TRY(ts_address_check(address, &host_bytes));
    int bracket = address[0] == '[';
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", (int)host_bytes - 2 * bracket, address + bracket);
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int error = getaddrinfo(host, address + host_bytes + 1, &wanted, out);
    return error == 0 ? TS_OK : TS_FAIL(TS_UNAVAILABLE, "%s", gai_strerror(error));
}

/* Tries each place that the address stands for: to connect to it or, with no patience, to listen there. */
static ts_status open_socket(const char *address, const ts_patience *patience, int *out) {
    struct addrinfo *places;
    TS_TRY(resolve(address, &places));
    ts_status status = TS_UNAVAILABLE;
    for (const struct addrinfo *place = places; place != NULL && status != TS_OK; place = place->ai_next) {
        *out = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        status = *out < 0           ? outcome(errno)
                 : patience != NULL ? connect_to(*out, place, *patience)
                                    : listen_at(*out, place);
        if (status != TS_OK) {
            ts_socket_close(out);
        }
    }
    freeaddrinfo(places);
    return status;
}

ts_status ts_socket_listen(const char *address, int *out) {
    if (open_socket(address, NULL, out) != TS_OK) {
        return TS_FAIL(TS_UNAVAILABLE, "cannot listen for ranks on %s: %s", address, ts_error_message());
    }
    return TS_OK;
}

ts_status ts_socket_connect(const char *address, ts_patience patience, int *out) {
    return open_socket(address, &patience, out);
}

int ts_socket_accept(int listener) {
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket >= 0) {
        switch_on(socket, IPPROTO_TCP, TCP_NODELAY);
    }
    return socket;
}
