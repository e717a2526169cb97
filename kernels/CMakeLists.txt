cmake_minimum_required(VERSION 3.22)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    project(treespec_kernels LANGUAGES C)
    include(settings.cmake)
endif()

find_package(Threads REQUIRED)

add_library(ts_kernels STATIC
    arena.c device.c dtype.c matrix.c ops.c status.c
    cpu/attention.c cpu/device.c cpu/logits.c cpu/loops_avx2.c cpu/loops_portable.c cpu/matmul.c cpu/routing.c
    cpu/rows.c cpu/threads.c cpu/trees.c)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH include_root)
target_include_directories(ts_kernels PUBLIC ${include_root})
target_link_libraries(ts_kernels PUBLIC m Threads::Threads)
