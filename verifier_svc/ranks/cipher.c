#include "verifier_svc/ranks/cipher.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <string.h>

enum {
    MAX_SESSIONS = 128 /* two for each rank, and the lobby's callers */
};

static const char IDENTITY[] = "treespec ranks";

typedef struct session {
    SSL *ssl; /* NULL in a free place */
    int socket;
    unsigned char key[SHA256_DIGEST_LENGTH];
} session;

static session sessions[MAX_SESSIONS];
static int places_used;

static session *find(int socket) {
    for (session *each = sessions; each < sessions + places_used; each++) {
        if (each->ssl != NULL && each->socket == socket) {
            return each;
        }
    }
    return NULL;
}

static unsigned give_key(SSL *ssl, const char *identity, unsigned char *key, unsigned capacity) {
    (void)identity;
    const session *own = SSL_get_app_data(ssl);
    if (capacity < sizeof own->key) {
        return 0;
    }
    memcpy(key, own->key, sizeof own->key);
    return sizeof own->key;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_capacity, unsigned char *key,
                          unsigned capacity) {
    (void)hint;
    snprintf(identity, identity_capacity, "%s", IDENTITY);
    return give_key(ssl, identity, key, capacity);
}

static SSL *create_ssl(bool is_caller) {
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    SSL *ssl = context != NULL ? SSL_new(context) : NULL;
    SSL_CTX_free(context);
    /* OpenSSL takes a key of this kind to be for SHA-256. */
    if (ssl == NULL || !SSL_set_min_proto_version(ssl, TLS1_3_VERSION) ||
        !SSL_set_ciphersuites(ssl, "TLS_AES_128_GCM_SHA256")) {
        SSL_free(ssl);
        return NULL;
    }
    /* Messages say their own length, so one that is cut short is noticed without TLS's closing alert. */
    SSL_set_options(ssl, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_set_num_tickets(ssl, 0);
    if (is_caller) {
        /* It trusts no authority, so a peer cannot show a certificate instead of the key. */
        SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
        SSL_set_psk_client_callback(ssl, offer_key);
        SSL_set_connect_state(ssl);
    } else {
        SSL_set_psk_server_callback(ssl, give_key);
        SSL_set_accept_state(ssl);
    }
    return ssl;
}

ts_status ts_cipher_attach(int socket, const char *token, bool is_caller) {
    session *own = sessions;
    while (own < sessions + places_used && own->ssl != NULL) {
        own++;
    }
    if (own == sessions + MAX_SESSIONS) {
        return TS_FAIL(TS_EXHAUSTED, "there are already %d TLS sessions", MAX_SESSIONS);
    }
    places_used += own == sessions + places_used;
    *own = (session){.ssl = create_ssl(is_caller), .socket = socket};
    if (own->ssl == NULL || !SSL_set_app_data(own->ssl, own) || !SSL_set_fd(own->ssl, socket) ||
        HMAC(EVP_sha256(), token, (int)strlen(token), (const unsigned char *)IDENTITY, strlen(IDENTITY), own->key,
             NULL) == NULL) {
        ts_cipher_detach(socket);
        return TS_FAIL(TS_INTERNAL, "OpenSSL cannot start a TLS 1.3 session");
    }
    return TS_OK;
}

ts_status ts_cipher_shake(int socket, short *awaited) {
    SSL *ssl = find(socket)->ssl;
    ERR_clear_error();
    int error = SSL_get_error(ssl, SSL_do_handshake(ssl));
    *awaited = (short)(error == SSL_ERROR_WANT_READ ? POLLIN : error == SSL_ERROR_WANT_WRITE ? POLLOUT : 0);
    if (*awaited != 0 || (error == SSL_ERROR_NONE && SSL_session_reused(ssl))) {
        return TS_OK;
    }
    if (error == SSL_ERROR_SYSCALL || error == SSL_ERROR_ZERO_RETURN) {
        return TS_FAIL(TS_UNAVAILABLE, "the connection was closed");
    }
    bool plaintext = ERR_GET_REASON(ERR_peek_error()) == SSL_R_WRONG_VERSION_NUMBER;
    return TS_FAIL(TS_MISMATCH, "%s",
                   plaintext ? "it has no --token-file" : "it has another token in its --token-file");
}

bool ts_cipher_covers(int socket) {
    return find(socket) != NULL;
}

void ts_cipher_detach(int socket) {
    session *own = find(socket);
    if (own != NULL) {
        SSL_free(own->ssl);
        *own = (session){0};
    }
}

bool ts_cipher_holds_input(int socket) {
    return SSL_pending(find(socket)->ssl) > 0;
}

static ssize_t as_system_call(const SSL *ssl, int result, size_t moved) {
    int error = SSL_get_error(ssl, result);
    errno = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? EAGAIN : ECONNRESET;
    return error == SSL_ERROR_NONE ? (ssize_t)moved : -1;
}

ssize_t ts_cipher_send(int socket, const void *data, size_t bytes) {
    SSL *ssl = find(socket)->ssl;
    size_t sent = 0;
    ERR_clear_error();
    int result = SSL_write_ex(ssl, data, bytes, &sent);
    return as_system_call(ssl, result, sent);
}

ssize_t ts_cipher_receive(int socket, void *data, size_t bytes) {
    SSL *ssl = find(socket)->ssl;
    size_t got = 0;
    ERR_clear_error();
    int result = SSL_read_ex(ssl, data, bytes, &got);
    return as_system_call(ssl, result, got);
}
