include(dflash.cmake)

add_library(ts_budget STATIC budget/budget.c budget/calibration.c budget/cost_curve.c)
target_link_libraries(ts_budget PUBLIC ts_kernels)

add_library(ts_lookup STATIC lookup.c)
target_link_libraries(ts_lookup PUBLIC ts_base)

find_package(Threads REQUIRED)
add_library(ts_drafter_service STATIC admission.c batch.c chat_prompt.c client.c drafting.c drafting_dflash.c
    drafting_lookup.c link.c metrics.c models.c prefix_hints.c prompts.c replicas.c request.c resolver.c rounds.c
    scheduler.c sizing.c)
target_link_libraries(ts_drafter_service PUBLIC ts_budget ts_chat ts_dflash ts_lookup ts_messages ts_text Threads::Threads)

add_library(ts_http_reader STATIC http/ask.c http/ask_others.c http/ask_prompt.c)
target_link_libraries(ts_http_reader PUBLIC ts_chat ts_chat ts_messages)
add_library(ts_http STATIC http/answer.c http/errors.c http/exchange.c http/generation.c http/json_writer.c
    http/logprobs.c http/port.c http/routes.c)
target_link_libraries(ts_http PUBLIC ts_drafter_service ts_http_reader PkgConfig::MICROHTTPD)

add_executable(treespec-drafter main.c)
target_link_libraries(treespec-drafter PRIVATE ts_hub ts_drafter_service ts_http)
