/* Sizes the chunks of chunked prefill. While nobody is decoding they are as large as a step can be. Otherwise they are
 * bounded by a time, since every decoding request waits for the whole step. It is arithmetic, and has no clock. */
#ifndef TS_VERIFIER_SVC_SERVER_CHUNK_SIZE_H
#define TS_VERIFIER_SVC_SERVER_CHUNK_SIZE_H

#include <stdbool.h>

typedef struct ts_chunk_sizer {
    int least_rows, most_rows; /* equal for a fixed size */
    double seconds;            /* that a step should take while others are decoding */
    double seconds_per_work;   /* as last measured; 0 until then */
} ts_chunk_sizer;

/* A measure of the time that `rows` of a prompt take after `context` tokens. */
double ts_chunk_work(int rows, int context);

/* The rows of prompts that a step may have, if they come after `context` tokens. */
int ts_chunk_rows(const ts_chunk_sizer *sizer, bool others_decode, int context);

/* Learns from a step that held `rows` of prompts, which were that much work. */
void ts_chunk_sizer_learn(ts_chunk_sizer *sizer, int rows, double work, double seconds);

#endif
