add_library(iwarp_rig STATIC rig.c)
target_link_libraries(iwarp_rig PUBLIC vb_iwarp_proto)

foreach(topic mpa stream frames)
  vb_unit_test(iwarp_${topic} SOURCES ${topic}.c LIBRARIES iwarp_rig)
endforeach()
vb_fuzz_test(iwarp SOURCES fuzz.c LIBRARIES iwarp_rig MAX_LENGTH 1024)

add_executable(test_iwarp_device device.c ends.c)
target_link_libraries(test_iwarp_device PRIVATE rdmacm ibverbs cmocka)
vb_test(iwarp_device COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/device.sh $<TARGET_FILE:test_iwarp_device>)
vb_test(iwarp_faults COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/faults.sh)

foreach(script capture hosts siw)
  vb_test(iwarp_${script} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh LABELS system TIMEOUT 600)
endforeach()
