treespec_c_test(tree_check ts_verifier_server)

foreach(name conformance constraints drafter_kinds drafter_script generate health lifecycle load long_prompts lookup projection
        recurrent replicas same_answers sampling verifier_refusals verifier_trees)
    treespec_python_device_test(service_${name} tests/service/test_${name}.py)
endforeach()

treespec_c_test(rpc_ends ts_messages)
foreach(name access connections first_request floods identity logs metrics_port reflection sharing)
    treespec_python_test(service_${name} tests/service/test_${name}.py)
endforeach()

# In one run, since the client takes long to import.
treespec_python_test(service_http tests/service/test_http_completions.py tests/service/test_http_chat.py
    tests/service/test_http_responses.py tests/service/test_http_options.py tests/service/test_http_port.py
    tests/service/test_http_bounds.py tests/service/test_http_constraints.py)

# These take long to import or to start, and the tests above give the sanitizers the same kinds of request.
if(NOT TREESPEC_SANITIZE)
    treespec_python_test(http_clients tests/service/test_agent_clients.py tests/service/test_http_requests.py)
endif()
treespec_python_test(http_pretrained tests/service/test_http_pretrained.py)
