add_executable(closed_stdio closed_stdio.c)
target_link_libraries(closed_stdio PRIVATE ibverbs rdmacm)
vb_test(closed_stdio COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh)
