treespec_c_test(team_commands ts_team_command)
treespec_c_test(team_watchdog ts_team)

# As in tests/service: each file runs once for its tests on the GPU, and once for all the others.
foreach(name answers faults hosts start)
    set(pytest ${TREESPEC_PYTHON} -m pytest -q -p no:cacheprovider tests/ranks/test_rank_${name}.py)
    treespec_test(team_${name}_cpu ${pytest} -k "not cuda")
    treespec_test(team_${name}_cuda ${pytest} -k cuda)
    set_tests_properties(team_${name}_cpu team_${name}_cuda PROPERTIES
        SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped(, [0-9]+ deselected)? in ")
endforeach()
