/* TLS and bearer-token authentication for a connection. Both come from files, which no message quotes. */
#ifndef TS_COMMON_NET_ACCESS_H
#define TS_COMMON_NET_ACCESS_H

#include "common/base/options.h"

/* One end's. A zeroed one is plaintext with no token. */
typedef struct ts_access {
    const char *cert_file, *key_file; /* a server's */
    const char *ca_file, *tls_name;   /* a client's; the name replaces the host in the check of the certificate */
    const char *token_file;
    const char *ca_option, *token_option; /* the names of a client's options, for messages */

    /* The files' text once loaded, or NULL. */
    char *cert, *key, *ca, *token;
} ts_access;

extern const ts_access TS_NO_GUARDS;

/* Adds --tls-cert, --tls-key and --token-file. */
void ts_access_add_server_options(ts_options *options, ts_access *access);

/* Adds --tls-ca, --tls-name and --token-file. */
void ts_access_add_client_options(ts_options *options, ts_access *access);

/* The same three for a drafter's links, each led by "verifier-". */
void ts_access_add_link_options(ts_options *options, ts_access *access);

/* Reads and checks the files. An error names the file and its fault. Call ts_access_unload whatever the outcome. */
ts_status ts_access_load(ts_access *access);
void ts_access_unload(ts_access *access);

/* Judges the value of an authorization header, NULL if there was none, in a time that tells nothing about the token.
 * Fails with TS_MISMATCH. Any thread may call. */
ts_status ts_access_admit(const ts_access *access, const char *authorization, size_t bytes);

/* What a port with this access lacks, such as "no TLS and no token", or NULL. */
const char *ts_access_gaps(const ts_access *access);

#endif
