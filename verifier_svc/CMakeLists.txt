treespec_library(ts_engine engine ts_decoder)
treespec_library(ts_ranks ranks ts_engine ts_net PRIVATE PkgConfig::TLS)
set_source_files_properties(ranks/rendezvous.c PROPERTIES COMPILE_DEFINITIONS TS_VERSION="${PROJECT_VERSION}")
treespec_library(ts_verifier_server server ts_messages ts_ranks)

add_library(ts_verifier_program STATIC program.c)
target_link_libraries(ts_verifier_program PUBLIC ts_hub ts_verifier_server)

add_executable(treespec-verifier main.c)
target_link_libraries(treespec-verifier PRIVATE ts_verifier_program)
