# Each kind of drafter is a folder below this one.
file(GLOB_RECURSE drafter_sources CONFIGURE_DEPENDS drafters/*.c)
add_library(ts_drafters STATIC ${drafter_sources})
target_link_libraries(ts_drafters PUBLIC ts_decoder ts_grammar)
treespec_library(ts_budget budget ts_kernels)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS api/*.c request/*.c scheduler/*.c verifiers/*.c)
add_library(ts_drafter_service STATIC metrics.c ${sources})
target_link_libraries(ts_drafter_service PUBLIC ts_budget ts_chat ts_drafters ts_messages PkgConfig::MICROHTTPD
    PRIVATE PkgConfig::CRYPTO)

add_library(ts_drafter_program STATIC program.c)
target_link_libraries(ts_drafter_program PUBLIC ts_hub ts_drafter_service)

add_executable(treespec-drafter main.c)
target_link_libraries(treespec-drafter PRIVATE ts_drafter_program)
