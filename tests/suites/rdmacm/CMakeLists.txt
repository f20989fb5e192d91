add_executable(test_rdmacm main.c support.c addresses.c channels.c connections.c datagrams.c
  processes.c)
target_link_libraries(test_rdmacm PRIVATE vb_util rdmacm ibverbs cmocka)
set_target_properties(test_rdmacm PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

foreach(way roce ib wire)
  vb_test(rdmacm_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${way} LABELS asan)
endforeach()
vb_test(rdmacm_conda COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh conda LABELS system TIMEOUT 600)

vb_test(rdmacm_loopback COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hosts.sh loopback)
vb_test(rdmacm_namespaces COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/hosts.sh namespaces LABELS system)
