add_library(ts_kernels STATIC status.c dtype.c)
target_include_directories(ts_kernels PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(ts_kernels PUBLIC m)
