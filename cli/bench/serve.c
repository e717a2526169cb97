/* The options of `treespec bench serve`, and the order of its runs. */
#include "cli/bench/serve.h"

#include "cli/bench/number_list.h"
#include "cli/bench/serve_report.h"
#include "cli/local_engine.h"
#include "cli/process.h"
#include "cli/server_choice.h"
#include "common/decoder/config.h"
#include "kernels/base/arithmetic.h"
#include "kernels/batch.h"

#include <stdlib.h>

enum {
    MAX_CONCURRENCY = 1 << 16,
    MAX_REQUESTS = 1 << 24,
    LEAST_DISTINCT = 16, /* under --distinct auto */
};

static const ts_list_option CONCURRENCY = {"concurrency", TS_SERVE_LIST_LENGTH, .min = 1, .max = MAX_CONCURRENCY};
static const ts_list_option BUDGETS = {"budgets", TS_SERVE_LIST_LENGTH, .min = 0, .max = TS_MAX_TREE_NODES - 1,
                                       .allows_auto = true};

typedef struct serve_options {
    ts_options table;
    ts_server_choice server;
    const char *tokens_path;
    const char *concurrency_text, *budgets_text;
    ts_number_list concurrency, budgets;
    int requests; /* 0 if the runs are by time */
    float seconds, warm_up_seconds;
    int max_tokens, repeats;
    bool json;
    ts_workload workload; /* a count of 0 is auto */
} serve_options;

static void declare_options(serve_options *to) {
    *to = (serve_options){.concurrency_text = "1,8",
                          .budgets_text = "0,auto",
                          .seconds = 3,
                          .warm_up_seconds = 1,
                          .max_tokens = 128,
                          .repeats = 1,
                          .workload = {.prompt_tokens = 32, .vocabulary = 256}};
    to->table.usage = "treespec bench serve (--model PATH | --server HOST:PORT) [options]";
    to->table.about = "Keeps a number of requests open, and measures throughput and latency under each budget. Fails\n"
                      "if a request fails, or if its tokens differ between budgets.";
    ts_workload *workload = &to->workload;
    const ts_option own[] = {
        {"concurrency", "LIST", "requests open at once", TS_OPTION_STRING, .to.string = &to->concurrency_text},
        {"budgets", "LIST", "draft nodes a round, or auto; 0 is plain decoding", TS_OPTION_STRING,
         .to.string = &to->budgets_text},
        {"seconds", "S", "how long a run is timed", TS_OPTION_FLOAT, .to.real = &to->seconds, .min = 0.01,
         .max = 86400},
        {"requests", "N", "time this many whole requests instead", TS_OPTION_INT, .to.integer = &to->requests, .min = 1,
         .max = MAX_REQUESTS},
        {"warm-up", "S", "seconds of the same load before each run", TS_OPTION_FLOAT, .to.real = &to->warm_up_seconds,
         .min = 0, .max = 86400},
        {"repeats", "N", "runs of each budget, in turns; the median counts", TS_OPTION_INT, .to.integer = &to->repeats,
         .min = 1, .max = TS_SERVE_MAX_REPEATS},
        {"max-tokens", "N", "tokens that a request generates", TS_OPTION_INT, .to.integer = &to->max_tokens, .min = 1,
         .max = TS_MAX_CONTEXT},
        {"temperature", "T", "0 is greedy", TS_OPTION_FLOAT, .to.real = &workload->temperature, .min = 0, .max = 1000},
        {"prompts", "FILE", "a JSON list of strings; otherwise prompts are random token ids", TS_OPTION_STRING,
         .to.string = &workload->prompts_path},
        {"prompt-tokens", "N", "the length of a random prompt", TS_OPTION_INT, .to.integer = &workload->prompt_tokens,
         .min = 1, .max = TS_MAX_CONTEXT},
        {"vocabulary", "N", "a random prompt's ids are below this", TS_OPTION_INT, .to.integer = &workload->vocabulary,
         .min = 1, .max = TS_MAX_VOCABULARY},
        {"distinct", "N", "different requests, after which they repeat", TS_OPTION_INT, .to.integer = &workload->count,
         .min = 1, .max = MAX_REQUESTS, .allows_auto = true},
        {"save-tokens", "FILE", "write each request's tokens there, as JSON", TS_OPTION_STRING,
         .to.string = &to->tokens_path},
        {"json", NULL, "print one JSON object at the end, and the table on standard error", TS_OPTION_FLAG,
         .to.flag = &to->json},
    };
    for (size_t i = 0; i < sizeof own / sizeof *own; i++) {
        ts_options_add(&to->table, own[i]);
    }
    ts_server_choice_add(&to->table, &to->server);
    ts_options_add_rivals(&to->table, "requests", "seconds");
    ts_options_add_rivals(&to->table, "prompt-tokens", "prompts");
    ts_options_add_rivals(&to->table, "vocabulary", "prompts");
}

static ts_status check_options(serve_options *options) {
    TS_TRY(ts_number_list_read(CONCURRENCY, options->concurrency_text, &options->concurrency));
    TS_TRY(ts_number_list_read(BUDGETS, options->budgets_text, &options->budgets));
    int streams = options->concurrency.largest;
    if (options->requests > 0 && options->requests < streams) {
        return TS_FAIL(TS_INVALID, "--requests is %d, too few for a --concurrency of %d", options->requests, streams);
    }
    if (options->workload.count == 0) {
        options->workload.count = options->requests > 0 ? options->requests : ts_max(2 * streams, LEAST_DISTINCT);
    }
    return ts_server_choice_check(&options->table, &options->server);
}

/* The first budget would otherwise compute the prompts, and the others find them cached. The drafter's cache takes only
 * what it drafts for, so these requests draft if any run will. */
static ts_status fill_prefix_caches(const serve_options *options, const ts_load_client *client) {
    ts_load load = {.concurrency = options->concurrency.largest,
                    .max_tokens = ts_min(options->max_tokens, 3),
                    .requests = ts_workload_cacheable_prompts(client->workload)};
    for (int i = 0; i < options->budgets.count; i++) {
        load.budget = options->budgets.values[i] != 0 ? 1 : load.budget;
    }
    ts_load_figures unused;
    return load.requests > 0 ? ts_load_run(client, &load, &unused) : TS_OK;
}

static ts_status run_once(const serve_options *options, const ts_load_client *client, int concurrency,
                          ts_serve_runs *of) {
    ts_load load = {.concurrency = concurrency,
                    .budget = of->budget,
                    .max_tokens = options->max_tokens,
                    .warm_up_seconds = options->warm_up_seconds};
    ts_load_figures *figures = &of->runs[of->count++];
    if (options->requests == 0) {
        load.seconds = options->seconds;
        return ts_load_run(client, &load, figures);
    }
    TS_TRY(load.warm_up_seconds > 0 ? ts_load_run(client, &load, figures) : TS_OK);
    load.requests = options->requests;
    return ts_load_run(client, &load, figures);
}

/* The budgets take turns, forwards and then backwards, so that drift in the machine touches them alike. */
static ts_status compare_budgets(const serve_options *options, const ts_load_client *client, int concurrency,
                                 ts_serve_runs *runs) {
    int count = options->budgets.count;
    for (int i = 0; i < count; i++) {
        runs[i].budget = options->budgets.values[i];
        runs[i].count = 0;
    }
    for (int repeat = 0; repeat < options->repeats; repeat++) {
        for (int i = 0; i < count; i++) {
            TS_TRY(run_once(options, client, concurrency, &runs[repeat % 2 == 0 ? i : count - 1 - i]));
        }
    }
    return TS_OK;
}

static ts_status run_all(const serve_options *options, const ts_load_client *client, ts_serve_report *report) {
    TS_TRY(fill_prefix_caches(options, client));
    ts_serve_runs *runs = calloc(TS_SERVE_LIST_LENGTH, sizeof *runs);
    ts_status status = runs != NULL ? TS_OK : TS_FAIL(TS_EXHAUSTED, "out of host memory");
    for (int i = 0; status == TS_OK && i < options->concurrency.count; i++) {
        int concurrency = options->concurrency.values[i];
        status = compare_budgets(options, client, concurrency, runs);
        if (status == TS_OK) {
            status = ts_serve_report_add(report, concurrency, runs, options->budgets.count);
        }
    }
    free(runs);
    TS_TRY(status);
    TS_TRY(options->tokens_path != NULL ? ts_workload_save(client->workload, options->tokens_path) : TS_OK);
    return ts_serve_report_finish(report);
}

/* `own` is NULL for --server. */
static ts_status load_server(serve_options *options, const char *address, ts_local_engine *own) {
    ts_load_client client = {.address = address, .own = own, .loop = ts_loop_create(), .workload = &options->workload};
    ts_serve_report report = {.json = options->json};
    ts_status status = ts_connection_create(client.loop, address, &options->server.access, &client.connection);
    if (status == TS_OK) {
        status = run_all(options, &client, &report);
    }
    ts_serve_report_free(&report);
    ts_connection_destroy(client.connection);
    ts_loop_destroy(client.loop);
    return status;
}

static ts_status load_own_services(serve_options *options) {
    ts_local_engine engine;
    ts_local_setup setup = ts_local_setup_for_one_client(&options->table);
    ts_status status = ts_local_engine_start(&engine, &setup, &options->server.engine);
    if (status == TS_OK) {
        status = load_server(options, engine.drafter.address, &engine);
        status = ts_local_engine_explain(&engine, status);
    }
    return ts_local_engine_stop(&engine, status);
}

/* Gives the exit code. */
static int run(serve_options *options) {
    ts_status status = ts_server_choice_fetch(&options->table, &options->server);
    if (status != TS_OK) {
        return ts_process_model_error(status);
    }
    ts_process_catch_signals();
    return ts_process_exit_code(options->server.address != NULL ? load_server(options, options->server.address, NULL)
                                                                : load_own_services(options));
}

int ts_bench_serve(int argc, char **argv) {
    serve_options options;
    declare_options(&options);
    int exit_code;
    if (!ts_options_read(&options.table, argc, argv, &exit_code)) {
        return exit_code;
    }
    ts_engine_options_set_up_log(&options.server.engine, "treespec");
    if (check_options(&options) != TS_OK || ts_workload_open(&options.workload) != TS_OK) {
        exit_code = ts_process_usage_error();
    } else {
        exit_code = run(&options);
    }
    ts_workload_close(&options.workload);
    ts_access_unload(&options.server.access);
    ts_process_obey_signal();
    return exit_code;
}
