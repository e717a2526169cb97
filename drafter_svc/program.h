/* The drafter service, from its command line to its exit code. */
#ifndef TS_DRAFTER_SVC_PROGRAM_H
#define TS_DRAFTER_SVC_PROGRAM_H

#include "common/decoder/embedding.h"

/* `loan` is NULL unless a verifier runs in this process. */
int ts_drafter_main(int argc, char **argv, const ts_embedding_loan *loan);

#endif
