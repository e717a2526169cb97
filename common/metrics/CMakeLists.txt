find_package(Threads REQUIRED)

add_library(ts_metrics STATIC metrics.c process.c)
target_link_libraries(ts_metrics PUBLIC ts_base PRIVATE Threads::Threads)
