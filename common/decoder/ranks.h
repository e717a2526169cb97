/* This process's place among those that share one target. */
#ifndef TS_COMMON_DECODER_RANKS_H
#define TS_COMMON_DECODER_RANKS_H

#include "kernels/collective.h"

typedef struct ts_ranks {
    int rank, count;
    ts_collective *collective; /* NULL if there is one rank */
} ts_ranks;

#define TS_SINGLE_RANK ((ts_ranks){.count = 1})

#endif
