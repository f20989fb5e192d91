add_executable(imports support.c objects.c traffic.c)
target_link_libraries(imports PRIVATE harness)

set(run ${CMAKE_CURRENT_SOURCE_DIR}/run.sh)
foreach(way mapped cross-copy ring wire iwarp)
  vb_test(imports_${way} COMMAND ${run} ${way} LABELS conformance)
endforeach()
vb_test(imports_hosts COMMAND ${run} hosts LABELS system)
