#include "common/rpc/address.h"

#include "common/base/options.h"

#include <string.h>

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
