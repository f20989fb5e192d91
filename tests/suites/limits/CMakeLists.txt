add_executable(limits limits.c)
target_link_libraries(limits PRIVATE harness)
vb_test(limits COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh)
