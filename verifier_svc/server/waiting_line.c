#include "verifier_svc/server/waiting_line.h"

#include <stddef.h>

enum {
    INSISTENT_REFUSALS = 2 /* A stream that takes the first for an answer holds nobody up. */
};

static const double PATIENCE_SECONDS = 1; /* A drafter asks again every 50 ms. */

/* The link that points to `place`, or the line's end. */
static ts_line_place **find_link(ts_waiting_line *line, const ts_line_place *place) {
    ts_line_place **link = &line->first;
    while (*link != NULL && *link != place) {
        link = &(*link)->next;
    }
    return link;
}

ts_room ts_waiting_line_ahead(ts_waiting_line *line, const ts_line_place *place, double now) {
    ts_room room = {0};
    for (ts_line_place *ahead = line->first, *next; ahead != NULL && ahead != place; ahead = next) {
        next = ahead->next;
        if (now > ahead->refusal_time + PATIENCE_SECONDS + 2 * line->step_seconds) {
            ts_waiting_line_leave(line, ahead);
        } else if (ahead->refusals == INSISTENT_REFUSALS) {
            room.tokens += ahead->tokens;
            room.sequences++;
        }
    }
    return room;
}

void ts_waiting_line_refused(ts_waiting_line *line, ts_line_place *place, int64_t tokens, double now) {
    *find_link(line, place) = place;
    place->refusals += place->refusals < INSISTENT_REFUSALS;
    place->refusal_time = now;
    place->tokens = tokens;
}

void ts_waiting_line_leave(ts_waiting_line *line, ts_line_place *place) {
    *find_link(line, place) = place->next;
    *place = (ts_line_place){0};
}
