add_executable(treespec child.c generate.c ids.c local_engine.c main.c process.c report.c serve.c tokenize.c)
target_link_libraries(treespec PRIVATE ts_dflash ts_rpc ts_text)
add_dependencies(treespec treespec-drafter treespec-verifier)
