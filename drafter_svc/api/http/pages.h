/* The routes that take GET: health, the list of models, and metrics. */
#ifndef TS_DRAFTER_SVC_API_HTTP_PAGES_H
#define TS_DRAFTER_SVC_API_HTTP_PAGES_H

#include "drafter_svc/api/http/server.h"

typedef struct ts_http_page {
    const char *path;
    bool is_prefix; /* A name follows the path. */
    bool is_public; /* It needs no token. */
    /* Queues the response, unless it gives an error in its place. */
    enum MHD_Result (*answer)(const ts_http_visit *visit, const char *name, ts_http_error *error);
} ts_http_page;

extern const ts_http_page TS_HTTP_PAGES[]; /* A NULL path ends them. */

#endif
