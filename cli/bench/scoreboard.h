/* The results of treespec bench kernels: a line for each case as it ends, and how groups of them compare. */
#ifndef TS_CLI_BENCH_SCOREBOARD_H
#define TS_CLI_BENCH_SCOREBOARD_H

#include "kernels/base/status.h"

#include <jansson.h>
#include <stdio.h>

typedef enum ts_score_group {
    TS_NO_GROUP,
    /* Compared with the peers' file. */
    TS_GROUP_EXPERTS,
    TS_GROUP_ATTENTION_ALONE,
    TS_GROUP_ATTENTION_BATCHED,
    /* Compared with cuBLAS. */
    TS_GROUP_DENSE_WHOLE,
    TS_GROUP_DENSE_SHARE,
    TS_GROUP_DENSE_ALL, /* both of those; no case names it */
    TS_GROUP_COUNT
} ts_score_group;

enum {
    TS_CASE_NAME_BYTES = 64
};

/* Of the other's time over ours. */
typedef struct ts_ratios {
    int count;
    double log_sum, worst;
    char worst_case[TS_CASE_NAME_BYTES];
} ts_ratios;

typedef struct ts_scoreboard {
    FILE *table;
    json_t *times; /* microseconds by case name */
    json_t *peers; /* the same, or NULL */
    ts_ratios groups[TS_GROUP_COUNT];
} ts_scoreboard;

typedef struct ts_score {
    double bytes, operations; /* that one call must read and do; 0 where that says nothing */
    ts_score_group group;
    const char *cublas_case; /* or NULL: an earlier case to compare with */
} ts_score;

/* `peers_path` may be NULL. Close the board even if this fails. */
ts_status ts_scoreboard_open(ts_scoreboard *board, FILE *table, const char *peers_path);
void ts_scoreboard_close(ts_scoreboard *board);

/* Prints one line of the table at once. */
void ts_scoreboard_say(const ts_scoreboard *board, const char *format, ...) __attribute__((format(printf, 2, 3)));
void ts_scoreboard_heading(const ts_scoreboard *board);
ts_status ts_scoreboard_add(ts_scoreboard *board, const char *name, double seconds, double error,
                            const ts_score *score);
void ts_scoreboard_summarize(const ts_scoreboard *board);

#endif
