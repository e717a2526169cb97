add_library(ts_base STATIC
    buffer.c engine_options.c forks.c identity.c lifetime.c log.c option_values.c options.c progress.c)
target_link_libraries(ts_base PUBLIC ts_kernels)
set_source_files_properties(identity.c options.c PROPERTIES COMPILE_DEFINITIONS TS_VERSION="${PROJECT_VERSION}")
