add_executable(treespec-both main.c)
target_link_libraries(treespec-both PRIVATE ts_drafter_program ts_verifier_program)
