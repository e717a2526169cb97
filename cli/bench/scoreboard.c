#include "cli/bench/scoreboard.h"

#include "common/formats/json.h"

#include <math.h>
#include <stdarg.h>

static const char *const GROUP_TITLES[TS_GROUP_COUNT] = {
    [TS_GROUP_EXPERTS] = "peer / ours, experts",
    [TS_GROUP_ATTENTION_ALONE] = "peer / ours, attention at batch 1",
    [TS_GROUP_ATTENTION_BATCHED] = "peer / ours, attention at batch 16",
    [TS_GROUP_DENSE_WHOLE] = "cuBLAS / ours, whole dense shapes",
    [TS_GROUP_DENSE_SHARE] = "cuBLAS / ours, one rank's dense shapes",
    [TS_GROUP_DENSE_ALL] = "cuBLAS / ours, all dense shapes",
};

static ts_status load_peers(const char *path, json_t **out) {
    TS_TRY(ts_json_load(path, out));
    const char *name;
    json_t *time;
    json_object_foreach(*out, name, time) {
        if (json_number_value(time) <= 0) {
            return TS_FAIL(TS_INVALID, "%s: '%s' must be a positive number of microseconds", path, name);
        }
    }
    return TS_OK;
}

ts_status ts_scoreboard_open(ts_scoreboard *board, FILE *table, const char *peers_path) {
    *board = (ts_scoreboard){.table = table, .times = json_object()};
    if (board->times == NULL) {
        return TS_FAIL(TS_EXHAUSTED, "out of host memory");
    }
    return peers_path != NULL ? load_peers(peers_path, &board->peers) : TS_OK;
}

void ts_scoreboard_close(ts_scoreboard *board) {
    json_decref(board->times);
    json_decref(board->peers);
}

void ts_scoreboard_say(const ts_scoreboard *board, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(board->table, format, arguments);
    va_end(arguments);
    fputc('\n', board->table);
    fflush(board->table);
}

static void print_row(const ts_scoreboard *board, const char *name, const char *time, const char *bytes,
                      const char *operations, const char *error, const char *cublas, const char *peer) {
    bool with_peers = board->peers != NULL;
    ts_scoreboard_say(board, "%-40s %10s %7s %8s %7s %12s%*s", name, time, bytes, operations, error, cublas,
                      with_peers ? 11 : 0, with_peers ? peer : "");
}

void ts_scoreboard_heading(const ts_scoreboard *board) {
    print_row(board, "case", "us", "TB/s", "TFLOP/s", "error", "cuBLAS/ours", "peer/ours");
}

typedef struct cell {
    char text[24];
} cell;

/* A figure of 0 is one that does not apply. */
static cell cell_of(double figure, int decimals) {
    cell made = {"-"};
    if (figure > 0) {
        snprintf(made.text, sizeof made.text, "%.*f", decimals, figure);
    }
    return made;
}

static void count_ratio(ts_ratios *ratios, const char *name, double ratio) {
    if (ratio <= 0) {
        return;
    }
    if (ratios->count == 0 || ratio < ratios->worst) {
        ratios->worst = ratio;
        snprintf(ratios->worst_case, sizeof ratios->worst_case, "%s", name);
    }
    ratios->count++;
    ratios->log_sum += log(ratio);
}

/* 0 if there is none. */
static double time_of(const json_t *times, const char *name) {
    return times != NULL && name != NULL ? json_number_value(json_object_get(times, name)) : 0;
}

ts_status ts_scoreboard_add(ts_scoreboard *board, const char *name, double seconds, double error,
                            const ts_score *score) {
    double microseconds = fmax(round(seconds * 1e9), 1) / 1e3;
    double cublas = time_of(board->times, score->cublas_case) / microseconds;
    double peer = time_of(board->peers, name) / microseconds;
    if (score->group >= TS_GROUP_DENSE_WHOLE) {
        count_ratio(&board->groups[score->group], name, cublas);
        count_ratio(&board->groups[TS_GROUP_DENSE_ALL], name, cublas);
    } else if (score->group != TS_NO_GROUP) {
        count_ratio(&board->groups[score->group], name, peer);
    }
    char error_text[16];
    snprintf(error_text, sizeof error_text, "%.4f", error);
    print_row(board, name, cell_of(microseconds, 2).text, cell_of(score->bytes / microseconds / 1e6, 3).text,
              cell_of(score->operations / microseconds / 1e6, 2).text, error_text, cell_of(cublas, 2).text,
              cell_of(peer, 2).text);
    return json_object_set_new(board->times, name, json_real(microseconds)) == 0
               ? TS_OK
               : TS_FAIL(TS_EXHAUSTED, "out of host memory");
}

void ts_scoreboard_summarize(const ts_scoreboard *board) {
    for (int group = TS_NO_GROUP + 1; group < TS_GROUP_COUNT; group++) {
        const ts_ratios *ratios = &board->groups[group];
        if (ratios->count > 0) {
            ts_scoreboard_say(board, "%s: geometric mean %.2f of %d case%s, worst %.2f (%s)", GROUP_TITLES[group],
                              exp(ratios->log_sum / ratios->count), ratios->count, ratios->count == 1 ? "" : "s",
                              ratios->worst, ratios->worst_case);
        }
    }
}
