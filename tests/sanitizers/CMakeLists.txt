add_executable(race race.c)
target_link_libraries(race PRIVATE ts_grpc)

# The shell hides the exit code, so only the report can fail this command.
if(TREESPEC_SANITIZE STREQUAL "thread")
    treespec_test(races_are_reported sh -c "\"$0\" race || true" $<TARGET_FILE:race>)
    set_tests_properties(races_are_reported PROPERTIES PASS_REGULAR_EXPRESSION "data race.*on_shutdown.*this test fails")
endif()
