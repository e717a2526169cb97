include(engine.cmake)

add_library(ts_tree_check STATIC tree_check.c)
target_link_libraries(ts_tree_check PUBLIC ts_messages)

add_library(ts_team_command STATIC team/command.c)
target_link_libraries(ts_team_command PUBLIC ts_base ts_decoder)

find_package(Threads REQUIRED)
add_library(ts_team STATIC team/children.c team/cipher.c team/join.c team/lobby.c team/options.c team/placement.c
    team/profile.c team/pulse.c team/sockets.c team/start.c team/steps.c team/team.c team/watchdog.c)
target_link_libraries(ts_team PUBLIC ts_engine ts_net ts_team_command Threads::Threads PRIVATE PkgConfig::TLS)
set_source_files_properties(team/join.c PROPERTIES COMPILE_DEFINITIONS TS_VERSION="${PROJECT_VERSION}")

add_library(ts_verifier_service STATIC greeting.c metrics.c peer.c prefill.c round.c service.c session.c step.c)
target_link_libraries(ts_verifier_service PUBLIC ts_team ts_tree_check)

add_executable(treespec-verifier main.c)
target_link_libraries(treespec-verifier PRIVATE ts_hub ts_verifier_service)
