/* The value of an option that lists whole numbers, with commas between. */
#ifndef TS_CLI_BENCH_NUMBER_LIST_H
#define TS_CLI_BENCH_NUMBER_LIST_H

#include "kernels/base/status.h"

#include <stdbool.h>

enum {
    TS_MAX_LIST_LENGTH = 64
};

typedef struct ts_number_list {
    int count, largest;
    int values[TS_MAX_LIST_LENGTH];
} ts_number_list;

typedef struct ts_list_option {
    const char *name; /* without the dashes */
    int length;       /* the most entries, up to TS_MAX_LIST_LENGTH */
    int min, max;     /* both included, and not negative */
    bool allows_auto; /* "auto" gives min - 1, as in ts_option */
} ts_list_option;

/* Fills a zeroed list, which a NULL text leaves empty. Fails with TS_INVALID, naming the option and its value. */
ts_status ts_number_list_read(ts_list_option option, const char *text, ts_number_list *out);

#endif
