add_library(roce_rig STATIC rig.c)
target_link_libraries(roce_rig PUBLIC vb_roce_proto)

foreach(name packets model responder recovery selective congestion)
  vb_unit_test(roce_${name} SOURCES ${name}.c LIBRARIES roce_rig)
endforeach()
vb_fuzz_test(roce_packets SOURCES fuzz.c LIBRARIES roce_rig MAX_LENGTH 4096)

add_library(lesser_kernel MODULE sockets/lesser_kernel.c)
set_target_properties(lesser_kernel PROPERTIES PREFIX "")
target_link_libraries(lesser_kernel PRIVATE vb_util ${CMAKE_DL_LIBS})
add_executable(incast sockets/incast.c)
target_link_libraries(incast PRIVATE rdmacm ibverbs)
add_executable(wire_suite sockets/suite.c)
target_link_libraries(wire_suite PRIVATE harness)

vb_test(roce_loopback COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sockets/loopback.sh)
vb_test(roce_hosts COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sockets/hosts.sh LABELS system TIMEOUT 300)
vb_test(roce_networks COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sockets/networks.sh LABELS system TIMEOUT 300)
