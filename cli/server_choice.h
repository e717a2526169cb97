/* Which drafter a client command calls: a running one by --server, or one that it starts for --model. */
#ifndef TS_CLI_SERVER_CHOICE_H
#define TS_CLI_SERVER_CHOICE_H

#include "common/base/engine_options.h"
#include "common/net/access.h"

typedef struct ts_server_choice {
    const char *address; /* NULL to start the services */
    ts_access access;    /* the caller unloads it */
    ts_engine_options engine;
} ts_server_choice;

/* Adds --server, the options that reach it, and the engine options. */
void ts_server_choice_add(ts_options *options, ts_server_choice *choice);

/* After parsing: refuses the options of the way not chosen, and loads the access. */
ts_status ts_server_choice_check(const ts_options *options, ts_server_choice *choice);

/* Unless there is a --server, as ts_local_engine_fetch. */
ts_status ts_server_choice_fetch(const ts_options *options, ts_server_choice *choice);

#endif
