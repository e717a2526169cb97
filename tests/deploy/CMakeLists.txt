treespec_python_test(deploy_files tests/deploy/test_files.py)
treespec_python_test(deploy_monitoring tests/deploy/test_monitoring.py)
treespec_isolated_test(deploy_running tests/deploy/test_running.py)
