#include "common/net/address.h"

#include "common/base/options.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_HOST_BYTES = 255
};

ts_status ts_address_check(const char *address, size_t *host_bytes) {
    const char *colon = strrchr(address, ':');
    size_t host = colon != NULL ? (size_t)(colon - address) : 0;
    bool bracketed = host > 2 && address[0] == '[' && address[host - 1] == ']';
    bool named = host > 0 && strcspn(address, ":/[], ") == host;
    uint64_t port;
    if (!(bracketed || named) || host > MAX_HOST_BYTES ||
        !ts_parse_decimal(colon + 1, strlen(colon + 1), UINT16_MAX, &port)) {
        return TS_FAIL(TS_INVALID, "\"%s\" is not an address of the form HOST:PORT", address);
    }
    if (host_bytes != NULL) {
        *host_bytes = host;
    }
    return TS_OK;
}

ts_status ts_address_resolve(const char *address, struct addrinfo **out) {
    size_t host_bytes;
    TS_TRY(ts_address_check(address, &host_bytes));
    int bracket = address[0] == '[';
    char host[MAX_HOST_BYTES + 1];
    snprintf(host, sizeof host, "%.*s", (int)host_bytes - 2 * bracket, address + bracket);
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int error = getaddrinfo(host, address + host_bytes + 1, &wanted, out);
    return error == 0 ? TS_OK : TS_FAIL(TS_UNAVAILABLE, "%s", gai_strerror(error));
}

typedef union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} socket_address;

static bool is_loopback(const struct addrinfo *place) {
    socket_address at = {0};
    memcpy(&at, place->ai_addr, place->ai_addrlen);
    return place->ai_family == AF_INET6 ? IN6_IS_ADDR_LOOPBACK(&at.v6.sin6_addr)
                                        : ntohl(at.v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

bool ts_address_is_loopback(const char *address) {
    struct addrinfo *places;
    if (ts_address_resolve(address, &places) != TS_OK) {
        return false;
    }
    bool all = true;
    for (const struct addrinfo *place = places; place != NULL; place = place->ai_next) {
        all = all && is_loopback(place);
    }
    freeaddrinfo(places);
    return all;
}

static ts_status listen_at(const struct addrinfo *place, int *out, int *port) {
    int listener = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0) {
        return TS_FAIL(TS_UNAVAILABLE, "%s", strerror(errno));
    }
    /* So that a restart need not wait for the last run's connections. */
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    socket_address bound = {0};
    if (bind(listener, place->ai_addr, place->ai_addrlen) != 0 || listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, &bound.any, &(socklen_t){sizeof bound}) != 0) {
        ts_error_set("%s", strerror(errno));
        close(listener);
        return TS_UNAVAILABLE;
    }
    if (port != NULL) {
        *port = ntohs(place->ai_family == AF_INET6 ? bound.v6.sin6_port : bound.v4.sin_port);
    }
    *out = listener;
    return TS_OK;
}

ts_status ts_address_listen(const char *address, int *out, int *port) {
    struct addrinfo *places;
    TS_TRY(ts_address_resolve(address, &places));
    ts_status status = TS_UNAVAILABLE;
    for (const struct addrinfo *place = places; place != NULL && status != TS_OK; place = place->ai_next) {
        status = listen_at(place, out, port);
    }
    freeaddrinfo(places);
    return status;
}

ts_status ts_address_check_option(const char *option, const char *address) {
    if (address != NULL && ts_address_check(address, NULL) != TS_OK) {
        return TS_FAIL(TS_INVALID, "--%s: %s", option, ts_error_message());
    }
    return TS_OK;
}
