treespec_c_test(tree_check ts_tree_check)

foreach(name conformance drafter_script generate health lifecycle load long_prompts projection replicas same_answers
        sampling verifier_refusals verifier_trees)
    treespec_python_device_test(service_${name} tests/service/test_${name}.py)
endforeach()

treespec_c_test(rpc_ends ts_rpc)
foreach(name access connections metrics_port reflection)
    treespec_python_test(service_${name} tests/service/test_${name}.py)
endforeach()
