treespec_c_test(team_commands ts_team_command)
treespec_c_test(team_watchdog ts_team)

foreach(name answers faults hosts sampling start)
    treespec_python_device_test(team_${name} tests/ranks/test_rank_${name}.py)
endforeach()
treespec_python_test(team_tokens tests/ranks/test_rank_tokens.py)
