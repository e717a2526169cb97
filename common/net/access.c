#include "common/net/access.h"

#include "common/formats/saved_text.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_FILE_BYTES = 4 << 20,
    MAX_TOKEN_BYTES = 4096, /* gRPC allows a call 8 KB of headers */
};

const ts_access TS_NO_GUARDS;

static void add_path(ts_options *options, const char *name, const char *help, const char **to) {
    ts_options_add(options, (ts_option){name, "PATH", help, TS_OPTION_STRING, .to.string = to});
}

void ts_access_add_server_options(ts_options *options, ts_access *access) {
    add_path(options, "tls-cert", "serve TLS with this PEM certificate chain", &access->cert_file);
    add_path(options, "tls-key", "the certificate's PEM private key", &access->key_file);
    add_path(options, "token-file", "require the bearer token in this file", &access->token_file);
}

void ts_access_add_client_options(ts_options *options, ts_access *access) {
    access->ca_option = "tls-ca";
    access->token_option = "token-file";
    add_path(options, access->ca_option, "reach the server by TLS, trusting these PEM certificates", &access->ca_file);
    ts_options_add(options, (ts_option){"tls-name", "NAME", "the name in its certificate, if not its host",
                                        TS_OPTION_STRING, .to.string = &access->tls_name});
    add_path(options, access->token_option, "send it the bearer token in this file", &access->token_file);
}

void ts_access_add_link_options(ts_options *options, ts_access *access) {
    access->ca_option = "verifier-tls-ca";
    access->token_option = "verifier-token-file";
    add_path(options, access->ca_option, "reach verifiers by TLS, trusting these PEM certificates", &access->ca_file);
    ts_options_add(options, (ts_option){"verifier-tls-name", "NAME", "the name in their certificates, if not the host",
                                        TS_OPTION_STRING, .to.string = &access->tls_name});
    add_path(options, access->token_option, "send verifiers the bearer token in this file", &access->token_file);
}

/* Leaves out the white space at either end. */
static ts_status copy_text(const char *path, const char *text, size_t bytes, char **out) {
    if (memchr(text, '\0', bytes) != NULL) {
        return TS_FAIL(TS_INVALID, "%s: is not a file of ASCII text", path);
    }
    ts_saved_text_trim(&text, &bytes);
    if (bytes == 0) {
        return TS_FAIL(TS_INVALID, "%s: is empty", path);
    }
    *out = strndup(text, bytes);
    return *out != NULL ? TS_OK : TS_FAIL(TS_EXHAUSTED, "out of host memory");
}

static ts_status read_text(const char *path, char **out) {
    if (path == NULL) {
        return TS_OK;
    }
    ts_buffer text = {0};
    TS_TRY(ts_saved_text_read(path, MAX_FILE_BYTES, &text));
    ts_status status = copy_text(path, text.data, text.bytes, out);
    ts_buffer_free(&text);
    return status;
}

static ts_status check_token(const char *path, const char *token) {
    size_t bytes = 0;
    while (token[bytes] > ' ' && token[bytes] <= '~') {
        bytes++;
    }
    if (token[bytes] != '\0' || bytes > MAX_TOKEN_BYTES) {
        return TS_FAIL(TS_INVALID, "%s: a token is one word of at most %d visible ASCII characters", path,
                       MAX_TOKEN_BYTES);
    }
    return TS_OK;
}

/* Keeps OpenSSL from asking for one on the terminal. */
static char NO_PASSWORD[] = "";

/* Gives the first, which the caller frees, once all have parsed. */
static ts_status parse_certificates(const char *path, const char *text, X509 **first) {
    ERR_clear_error();
    BIO *source = BIO_new_mem_buf(text, -1);
    *first = PEM_read_bio_X509(source, NULL, NULL, NO_PASSWORD);
    for (X509 *next; (next = PEM_read_bio_X509(source, NULL, NULL, NO_PASSWORD)) != NULL;) {
        X509_free(next);
    }
    BIO_free(source);
    if (ERR_GET_REASON(ERR_peek_error()) != PEM_R_NO_START_LINE) {
        return TS_FAIL(TS_INVALID, "%s: holds a damaged certificate", path);
    }
    return *first != NULL ? TS_OK : TS_FAIL(TS_INVALID, "%s: holds no PEM certificate", path);
}

static ts_status check_pair(const ts_access *access, X509 *certificate, EVP_PKEY *key) {
    if (key == NULL) {
        return TS_FAIL(TS_INVALID, "%s: %s", access->key_file,
                       strstr(access->key, "ENCRYPTED") != NULL ? "the key has a password, which is not supported"
                                                                : "holds no PEM private key");
    }
    if (X509_check_private_key(certificate, key) != 1) {
        return TS_FAIL(TS_MISMATCH, "%s: is not the key of the first certificate in %s", access->key_file,
                       access->cert_file);
    }
    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0) {
        return TS_FAIL(TS_INVALID, "%s: the certificate has expired", access->cert_file);
    }
    /* gRPC would report what the system's policy forbids, such as a short key, as a port that cannot be opened. */
    ERR_clear_error();
    SSL_CTX *trial = SSL_CTX_new(TLS_server_method());
    bool usable = trial != NULL && SSL_CTX_use_certificate(trial, certificate) == 1;
    SSL_CTX_free(trial);
    return usable ? TS_OK
                  : TS_FAIL(TS_INVALID, "%s: OpenSSL refuses the certificate: %s", access->cert_file,
                            ERR_reason_error_string(ERR_peek_error()));
}

static ts_status check_identity(const ts_access *access) {
    X509 *certificate;
    ts_status status = parse_certificates(access->cert_file, access->cert, &certificate);
    if (status == TS_OK) {
        BIO *source = BIO_new_mem_buf(access->key, -1);
        EVP_PKEY *key = PEM_read_bio_PrivateKey(source, NULL, NULL, NO_PASSWORD);
        status = check_pair(access, certificate, key);
        EVP_PKEY_free(key);
        BIO_free(source);
    }
    X509_free(certificate);
    ERR_clear_error();
    return status;
}

static ts_status check_authorities(const ts_access *access) {
    X509 *first;
    ts_status status = parse_certificates(access->ca_file, access->ca, &first);
    X509_free(first);
    ERR_clear_error();
    return status;
}

ts_status ts_access_load(ts_access *access) {
    if ((access->cert_file == NULL) != (access->key_file == NULL)) {
        return TS_FAIL(TS_INVALID, "--tls-cert and --tls-key go together");
    }
    if (access->tls_name != NULL && access->ca_file == NULL) {
        return TS_FAIL(TS_INVALID, "the TLS name %s needs --%s", access->tls_name, access->ca_option);
    }
    TS_TRY(read_text(access->cert_file, &access->cert));
    TS_TRY(read_text(access->key_file, &access->key));
    TS_TRY(read_text(access->ca_file, &access->ca));
    TS_TRY(read_text(access->token_file, &access->token));
    TS_TRY(access->cert != NULL && access->key != NULL ? check_identity(access) : TS_OK);
    TS_TRY(access->ca != NULL ? check_authorities(access) : TS_OK);
    return access->token != NULL ? check_token(access->token_file, access->token) : TS_OK;
}

static void forget(char **text) {
    if (*text != NULL) {
        OPENSSL_cleanse(*text, strlen(*text));
        free(*text);
        *text = NULL;
    }
}

void ts_access_unload(ts_access *access) {
    forget(&access->cert);
    forget(&access->key);
    forget(&access->ca);
    forget(&access->token);
}

/* Digests have one length, so the comparison does not reveal the token's either. */
static bool is_token(const char *token, const char *offered, size_t bytes) {
    unsigned char ours[SHA256_DIGEST_LENGTH];
    unsigned char theirs[SHA256_DIGEST_LENGTH];
    return SHA256((const unsigned char *)token, strlen(token), ours) != NULL &&
           SHA256((const unsigned char *)offered, bytes, theirs) != NULL &&
           CRYPTO_memcmp(ours, theirs, sizeof ours) == 0;
}

ts_status ts_access_admit(const ts_access *access, const char *authorization, size_t bytes) {
    if (access->token == NULL) {
        return TS_OK;
    }
    size_t start = strlen("Bearer ");
    if (authorization == NULL || bytes < start || strncasecmp(authorization, "Bearer ", start) != 0) {
        return TS_FAIL(TS_MISMATCH, "this port needs a token, as the header \"authorization: Bearer TOKEN\"");
    }
    while (start < bytes && authorization[start] == ' ') {
        start++;
    }
    return is_token(access->token, authorization + start, bytes - start)
               ? TS_OK
               : TS_FAIL(TS_MISMATCH, "the bearer token is not this port's");
}

const char *ts_access_gaps(const ts_access *access) {
    if (access->cert == NULL) {
        return access->token == NULL ? "no TLS (--tls-cert) and no token (--token-file)" : "no TLS (--tls-cert)";
    }
    return access->token == NULL ? "no token (--token-file)" : NULL;
}
