treespec_python_test(hub tests/hub)
