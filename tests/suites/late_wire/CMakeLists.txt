add_executable(late_wire late_wire.c)
target_link_libraries(late_wire PRIVATE harness)
vb_test(late_wire COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh)
