vb_unit_test(config SOURCES config.c LIBRARIES vb_hub_protocol)

vb_unit_test(hub_calls SOURCES calls.c fixture.c LIBRARIES vb_hub_protocol)
vb_unit_test(hub_life SOURCES life.c fixture.c LIBRARIES vb_hub_protocol)
add_dependencies(test_hub_calls verbena)
add_dependencies(test_hub_life verbena)

vb_unit_test(fault_file SOURCES fault_file.c LIBRARIES vb_hub_server)
vb_fuzz_test(fault_file SOURCES fuzz_fault_file.c LIBRARIES vb_hub_server
  CORPUS ${PROJECT_SOURCE_DIR}/examples/faults MAX_LENGTH 2048)

add_executable(path_hooks path_hooks.c)
target_link_libraries(path_hooks PRIVATE cmocka ${CMAKE_DL_LIBS})

vb_test(sysfs COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sysfs.sh $<TARGET_FILE:path_hooks>)
vb_test(hub_port COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/port.sh LABELS system)
vb_test(hub_stopped COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/stopped.sh LABELS system)
