#include "cli/bench/serve_report.h"

#include "cli/json_output.h"
#include "cli/process.h"
#include "common/base/log.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static const double MOST_CACHE_DIFFERENCE = 0.1; /* between two budgets' cached shares */
static const double FEWEST_MESSAGES_A_STREAM = 2;
static const double MOST_CLIENT_BUSY = 0.9;

static const char HEADING[] =
    "                                                 first token, ms     a token, ms\n"
    "streams  budget   tokens/s  speed-up  requests/s  median     p99  median     p99  accepted   nodes  cached\n";

static ts_status say(const ts_serve_report *report, const char *text) {
    if (report->json) {
        fputs(text, stderr);
        return TS_OK;
    }
    return ts_process_write(text, strlen(text));
}

/* By tokens a second; of an even count, the slower of the middle two. */
static const ts_load_figures *median_run(const ts_serve_runs *of) {
    const ts_load_figures *median = NULL;
    for (const ts_load_figures *run = of->runs; run < of->runs + of->count; run++) {
        int slower = 0;
        for (int i = 0; i < of->count; i++) {
            slower += of->runs[i].tokens_per_second < run->tokens_per_second;
        }
        if (slower <= (of->count - 1) / 2 && (median == NULL || run->tokens_per_second > median->tokens_per_second)) {
            median = run;
        }
    }
    return median;
}

static ts_status say_line(const ts_serve_report *report, int concurrency, int budget, const ts_load_figures *run,
                          double speed_up) {
    const struct {
        int width, decimals;
        double value;
    } cells[] = {
        {10, 1, run->tokens_per_second},    {9, 2, speed_up},
        {11, 2, run->requests_per_second},  {7, 1, run->first_token.median * 1e3},
        {7, 1, run->first_token.p99 * 1e3}, {7, 2, run->per_token.median * 1e3},
        {7, 2, run->per_token.p99 * 1e3},   {9, 2, run->accepted_length},
        {7, 1, run->nodes_per_round},       {7, 2, run->cached_share},
    };
    char name[TS_BUDGET_NAME_BYTES];
    char text[64];
    snprintf(text, sizeof text, "%7d %7s", concurrency, ts_budget_name(budget, name));
    TS_TRY(say(report, text));
    for (size_t i = 0; i < sizeof cells / sizeof *cells; i++) {
        if (isfinite(cells[i].value)) {
            snprintf(text, sizeof text, " %*.*f", cells[i].width, cells[i].decimals, cells[i].value);
        } else {
            snprintf(text, sizeof text, " %*s", cells[i].width, "-");
        }
        TS_TRY(say(report, text));
    }
    return say(report, "\n");
}

static json_t *latency_json(ts_latency latency) {
    return json_pack("{so so}", "median", ts_json_real_or_null(latency.median), "p99",
                     ts_json_real_or_null(latency.p99));
}

static json_t *result_json(int concurrency, const ts_serve_runs *of, double speed_up) {
    const ts_load_figures *run = median_run(of);
    json_t *speeds = json_array();
    for (int i = 0; i < of->count; i++) {
        speeds = ts_json_appended(speeds, ts_json_real_or_null(of->runs[i].tokens_per_second));
    }
    json_t *budget = of->budget == TS_BUDGET_AUTO ? json_string("auto") : json_integer(of->budget);
    return json_pack("{si so so si so so so so so so so so so so}", "concurrency", concurrency, "budget", budget,
                     "seconds", ts_json_real_or_null(run->seconds), "requests", run->requests, "tokens_per_second",
                     ts_json_real_or_null(run->tokens_per_second), "speed_up", ts_json_real_or_null(speed_up),
                     "requests_per_second", ts_json_real_or_null(run->requests_per_second), "seconds_to_first_token",
                     latency_json(run->first_token), "seconds_per_token", latency_json(run->per_token),
                     "accepted_length", ts_json_real_or_null(run->accepted_length), "nodes_per_round",
                     ts_json_real_or_null(run->nodes_per_round), "cached_share",
                     ts_json_real_or_null(run->cached_share), "client_busy", ts_json_real_or_null(run->client_busy),
                     "tokens_per_second_by_run", speeds);
}

static void warn(int concurrency, const ts_serve_runs *budgets, int count) {
    double least_cached = NAN;
    double most_cached = NAN;
    double busiest = 0;
    for (int i = 0; i < count; i++) {
        const ts_load_figures *run = median_run(&budgets[i]);
        least_cached = fmin(least_cached, run->cached_share);
        most_cached = fmax(most_cached, run->cached_share);
        busiest = fmax(busiest, run->client_busy);
        if (run->messages_a_stream < FEWEST_MESSAGES_A_STREAM) {
            char name[TS_BUDGET_NAME_BYTES];
            ts_log_info(
                "warning: at %d streams budget %s was timed for only %.1f rounds a stream, so its figures are rough",
                concurrency, ts_budget_name(budgets[i].budget, name), run->messages_a_stream);
        }
    }
    if (most_cached - least_cached > MOST_CACHE_DIFFERENCE) {
        ts_log_info("warning: at %d streams the prefix cache served %.0f%% of one budget's prompts and %.0f%% of "
                    "another's; use fewer --distinct requests, a larger cache, or none",
                    concurrency, most_cached * 100, least_cached * 100);
    }
    if (busiest > MOST_CLIENT_BUSY) {
        ts_log_info("warning: at %d streams this client was busy %.0f%% of the time, so it may have set the pace",
                    concurrency, busiest * 100);
    }
}

ts_status ts_serve_report_add(ts_serve_report *report, int concurrency, const ts_serve_runs *budgets, int count) {
    if (report->results == NULL) {
        report->results = json_array();
        TS_TRY(say(report, HEADING));
    }
    double plain_speed = NAN;
    for (int i = 0; i < count; i++) {
        plain_speed = budgets[i].budget == 0 ? median_run(&budgets[i])->tokens_per_second : plain_speed;
    }
    for (const ts_serve_runs *of = budgets; of < budgets + count; of++) {
        double speed_up = median_run(of)->tokens_per_second / plain_speed;
        TS_TRY(say_line(report, concurrency, of->budget, median_run(of), speed_up));
        if (json_array_append_new(report->results, result_json(concurrency, of, speed_up)) != 0) {
            return TS_FAIL(TS_EXHAUSTED, "out of host memory for the report");
        }
    }
    warn(concurrency, budgets, count);
    return TS_OK;
}

ts_status ts_serve_report_finish(const ts_serve_report *report) {
    return report->json ? ts_json_print(json_pack("{sO}", "results", report->results)) : TS_OK;
}

void ts_serve_report_free(ts_serve_report *report) {
    json_decref(report->results);
}
