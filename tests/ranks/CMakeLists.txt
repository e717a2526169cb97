treespec_c_test(rank_commands ts_ranks)
treespec_c_test(rank_watchdog ts_ranks)

foreach(name answers constraints faults hosts sampling start ways)
    treespec_python_device_test(rank_${name} tests/ranks/test_rank_${name}.py)
endforeach()
treespec_python_test(rank_tokens tests/ranks/test_rank_tokens.py)
