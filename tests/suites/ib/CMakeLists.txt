add_executable(ib_link link.c)
target_link_libraries(ib_link PRIVATE harness)
vb_test(ib_link COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh)
