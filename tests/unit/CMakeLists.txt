add_library(ts_unit_fixtures STATIC fixtures.c)
target_link_libraries(ts_unit_fixtures PUBLIC ts_base PkgConfig::CMOCKA)

treespec_c_test(options ts_unit_fixtures)
treespec_c_test(json ts_unit_fixtures ts_formats)
treespec_c_test(checkpoint ts_unit_fixtures ts_formats)
treespec_c_test(tokenizer ts_unit_fixtures ts_text)
treespec_c_test(tokenizer_conformance ts_unit_fixtures ts_text)
treespec_c_test(commit ts_unit_fixtures ts_text)
