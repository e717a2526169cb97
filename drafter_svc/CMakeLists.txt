include(dflash.cmake)

add_executable(treespec-drafter batch.c drafting.c link.c main.c models.c request.c scheduler.c)
target_link_libraries(treespec-drafter PRIVATE ts_dflash ts_rpc ts_text)
