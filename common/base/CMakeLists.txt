add_library(ts_base STATIC log.c)
target_link_libraries(ts_base PUBLIC ts_kernels)
