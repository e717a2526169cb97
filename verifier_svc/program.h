/* The verifier service, from its command line to its exit code. */
#ifndef TS_VERIFIER_SVC_PROGRAM_H
#define TS_VERIFIER_SVC_PROGRAM_H

#include "common/decoder/embedding.h"

/* For a verifier of one rank that is a guest in a drafter's process. Both are called on its own thread. */
typedef struct ts_verifier_host {
    /* It listens now. The address is valid during the call, and the table until the next one. */
    void (*on_listening)(const char *address, const ts_embedding_loan *loan);
    void (*on_ended)(ts_status outcome);
} ts_verifier_host;

/* `host` is NULL in a process of its own. */
int ts_verifier_main(int argc, char **argv, const ts_verifier_host *host);

#endif
