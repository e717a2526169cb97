include(engine.cmake)

add_library(ts_tree_check STATIC tree_check.c)
target_link_libraries(ts_tree_check PUBLIC ts_rpc)

add_executable(treespec-verifier main.c peer.c prefill.c round.c service.c session.c)
target_link_libraries(treespec-verifier PRIVATE ts_engine ts_rpc ts_tree_check)
