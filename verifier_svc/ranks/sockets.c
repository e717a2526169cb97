#include "verifier_svc/ranks/sockets.h"

#include "common/net/address.h"
#include "kernels/base/clock.h"
#include "verifier_svc/ranks/cipher.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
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
        ts_cipher_detach(*socket);
        close(*socket);
        *socket = TS_NO_SOCKET;
    }
}

ts_status ts_socket_wait(int socket, short events, ts_patience patience) {
    if ((events & POLLIN) && ts_cipher_covers(socket) && ts_cipher_holds_input(socket)) {
        return TS_OK;
    }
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
        const char *rest = (const char *)data + done;
        ssize_t sent = ts_cipher_covers(socket) ? ts_cipher_send(socket, rest, bytes - done)
                                                : send(socket, rest, bytes - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent >= 0) {
            done += (size_t)sent;
        } else {
            TS_TRY(may_try_again() ? ts_socket_wait(socket, POLLOUT, patience) : lost());
        }
    }
    return TS_OK;
}

bool ts_socket_fill(int socket, void *data, size_t bytes, size_t *filled) {
    char *rest = (char *)data + *filled;
    ssize_t got = ts_cipher_covers(socket) ? ts_cipher_receive(socket, rest, bytes - *filled)
                                           : recv(socket, rest, bytes - *filled, MSG_DONTWAIT);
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

static void send_without_delay(int socket) {
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static ts_status outcome(int error) {
    return error == 0 ? TS_OK : TS_FAIL(TS_UNAVAILABLE, "%s", strerror(error));
}

static ts_status connect_to(int socket, const struct addrinfo *place, ts_patience patience) {
    send_without_delay(socket);
    int error = connect(socket, place->ai_addr, place->ai_addrlen) == 0 ? 0 : errno;
    if (error == EINPROGRESS) {
        TS_TRY(ts_socket_wait(socket, POLLOUT, patience));
        getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    }
    return outcome(error);
}

ts_status ts_socket_connect(const char *address, ts_patience patience, int *out) {
    struct addrinfo *places;
    TS_TRY(ts_address_resolve(address, &places));
    ts_status status = TS_UNAVAILABLE;
    for (const struct addrinfo *place = places; place != NULL && status != TS_OK; place = place->ai_next) {
        *out = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        status = *out < 0 ? outcome(errno) : connect_to(*out, place, patience);
        if (status != TS_OK) {
            ts_socket_close(out);
        }
    }
    freeaddrinfo(places);
    return status;
}

ts_status ts_socket_listen(const char *address, int *out) {
    if (ts_address_listen(address, out, NULL) != TS_OK) {
        return TS_FAIL(TS_UNAVAILABLE, "cannot listen for ranks on %s: %s", address, ts_error_message());
    }
    return TS_OK;
}

int ts_socket_accept(int listener) {
    int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0) {
        send_without_delay(socket);
    }
    return socket;
}
