/* treespec bench serve: the speed of running services under load, with and without speculation. */
#ifndef TS_CLI_BENCH_SERVE_H
#define TS_CLI_BENCH_SERVE_H

/* Takes the words from its own name on, and returns the exit code. */
int ts_bench_serve(int argc, char **argv);

#endif
