treespec_c_test(tree_check ts_tree_check)

foreach(name conformance drafter_script generate health lifecycle long_prompts projection verifier_refusals verifier_trees)
    treespec_python_device_test(service_${name} tests/service/test_${name}.py)
endforeach()
