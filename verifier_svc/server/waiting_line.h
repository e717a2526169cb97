/* Fair admission across drafters. A stream whose prompts are refused for want of room stands in line for as long as it
 * keeps asking, and the streams behind it get only the room that it does not need. */
#ifndef TS_VERIFIER_SVC_SERVER_WAITING_LINE_H
#define TS_VERIFIER_SVC_SERVER_WAITING_LINE_H

#include <stdint.h>

typedef struct ts_room {
    int64_t tokens;
    uint32_t sequences;
} ts_room;

/* A stream's. All zeros is one that is not in line. */
typedef struct ts_line_place {
    struct ts_line_place *next;
    int refusals;
    double refusal_time; /* of the latest */
    int64_t tokens;      /* that the latest needed */
} ts_line_place;

/* All zeros is an empty one. */
typedef struct ts_waiting_line {
    ts_line_place *first;
    double step_seconds; /* of the latest step, during which nobody could ask. The owner sets it. */
} ts_waiting_line;

/* What must be left for the streams ahead of this one. Those that have stopped asking lose their places. */
ts_room ts_waiting_line_ahead(ts_waiting_line *line, const ts_line_place *place, double now);

/* The stream was refused a sequence that needs this much free cache. */
void ts_waiting_line_refused(ts_waiting_line *line, ts_line_place *place, int64_t tokens, double now);

/* It was admitted, or has ended. It need not be in line. */
void ts_waiting_line_leave(ts_waiting_line *line, ts_line_place *place);

#endif
