pkg_check_modules(EDIT REQUIRED IMPORTED_TARGET GLOBAL libedit)

add_library(ts_placement STATIC placement.c)
target_link_libraries(ts_placement PUBLIC ts_decoder)

file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.c)
add_executable(treespec ${bench_sources}
    chat.c child.c chosen_server.c commands.c generate.c health.c ids.c json_output.c line_reader.c local_engine.c main.c
    plan.c plan_report.c planning.c process.c reply_view.c report.c request_options.c sampling_options.c serve.c
    server_choice.c tokenize.c)
target_link_libraries(treespec PRIVATE
    ts_chat ts_drafters ts_hub ts_ranks ts_placement ts_messages ts_text PkgConfig::EDIT)
add_dependencies(treespec treespec-both treespec-drafter treespec-verifier)
