treespec_library(ts_grammar . ts_text Threads::Threads PRIVATE ${CMAKE_DL_LIBS} m)

# No sanitizer could start within this program's limit on memory, so it shares no object file with the others.
add_executable(treespec-grammar-trial trial/main.c llguidance.c ${PROJECT_SOURCE_DIR}/kernels/base/status.c)
target_include_directories(treespec-grammar-trial PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(treespec-grammar-trial PRIVATE -fno-sanitize=all)
target_link_options(treespec-grammar-trial PRIVATE -fno-sanitize=all)
target_link_libraries(treespec-grammar-trial PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(treespec-grammar-trial PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${helper_dir})
install(TARGETS treespec-grammar-trial DESTINATION ${helper_dir})

add_dependencies(ts_grammar treespec-grammar-trial)
if(TARGET llguidance)
    add_dependencies(ts_grammar llguidance)
endif()
