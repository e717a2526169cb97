treespec_library(ts_budget budget ts_kernels)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS api/*.c drafters/*.c request/*.c scheduler/*.c verifiers/*.c)
add_library(ts_drafter_service STATIC metrics.c ${sources})
target_link_libraries(ts_drafter_service PUBLIC ts_budget ts_chat ts_decoder ts_messages PkgConfig::MICROHTTPD)

add_executable(treespec-drafter main.c)
target_link_libraries(treespec-drafter PRIVATE ts_hub ts_drafter_service)
