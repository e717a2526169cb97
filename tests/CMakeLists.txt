pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(TREESPEC_PYTHON ${PROJECT_SOURCE_DIR}/.venv/bin/python CACHE FILEPATH "Python with tests/requirements.txt")
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# Tables of cases give their leading fields by position, and leave the rest zero.
add_compile_options(-Wno-missing-field-initializers)

# Every test learns where things are from these variables, so the built programs also run on another machine.
set(TREESPEC_BUNDLE_DIR ${PROJECT_BINARY_DIR}/bundles)
set(test_environment
    TREESPEC_BUILD_DIR=${PROJECT_BINARY_DIR}
    TREESPEC_BUNDLE_DIR=${TREESPEC_BUNDLE_DIR}
    TREESPEC_SHARED_DIR=${TREESPEC_SHARED_DIR}
    PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)

if(TREESPEC_SANITIZE STREQUAL "thread")
    set(test_launcher ${CMAKE_CURRENT_SOURCE_DIR}/sanitizers/watch_threads $<TARGET_FILE:race>)
endif()

# treespec_test(NAME COMMAND...): runs from the repository root, after the bundles are written. Exit code 77 is a skip.
function(treespec_test name)
    add_test(NAME ${name} COMMAND ${test_launcher} ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES
        SKIP_RETURN_CODE 77 TIMEOUT 600 ENVIRONMENT "${test_environment}" FIXTURES_REQUIRED bundles)
endfunction()

# treespec_c_test(NAME [PER_DEVICE] LIBRARIES...): builds test_NAME.c. With PER_DEVICE it runs twice, with the argument
# "cpu" and with "cuda".
function(treespec_c_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg PER_DEVICE "" "")
    add_executable(test_${name} test_${name}.c)
    target_link_libraries(test_${name} PRIVATE ${arg_UNPARSED_ARGUMENTS} PkgConfig::CMOCKA)
    if(arg_PER_DEVICE)
        treespec_test(${name}_cpu $<TARGET_FILE:test_${name}> cpu)
        treespec_test(${name}_cuda $<TARGET_FILE:test_${name}> cuda)
    else()
        treespec_test(${name} $<TARGET_FILE:test_${name}>)
    endif()
endfunction()

# treespec_python_test(NAME ARGUMENTS...): runs pytest. If it skips every test, that shows as a skip, not as a pass.
function(treespec_python_test name)
    treespec_test(${name} ${TREESPEC_PYTHON} -m pytest -q -p no:cacheprovider ${ARGN})
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped(, [0-9]+ deselected)? in ")
endfunction()

# The same in namespaces of its own.
function(treespec_isolated_test name)
    set(test_launcher ${PROJECT_SOURCE_DIR}/tests/isolated)
    treespec_python_test(${name} ${ARGN})
endfunction()

# treespec_python_test twice, for a file's tests on the GPU and for all its others.
function(treespec_python_device_test name file)
    treespec_python_test(${name}_cpu ${file} -k "not cuda")
    treespec_python_test(${name}_cuda ${file} -k cuda)
endfunction()

add_test(NAME write_bundles COMMAND ${TREESPEC_PYTHON} -m refs.generate ${TREESPEC_BUNDLE_DIR}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(write_bundles PROPERTIES FIXTURES_SETUP bundles)

foreach(folder support unit text chat grammar kernels model service ranks cli hub train bench property fuzz sanitizers)
    add_subdirectory(${folder})
endforeach()

# These check files and scripts, and use the programs only in ways that the sanitizers see above.
if(NOT TREESPEC_SANITIZE AND NOT TREESPEC_FUZZ)
    foreach(folder examples install deploy)
        add_subdirectory(${folder})
    endforeach()
endif()
