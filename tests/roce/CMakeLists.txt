add_library(roce_rig STATIC rig.c)
target_link_libraries(roce_rig PUBLIC vb_roce)

foreach(name model responder recovery congestion)
  vb_unit_test(roce_${name} SOURCES ${name}.c LIBRARIES roce_rig)
endforeach()
vb_fuzz_test(roce_packets SOURCES fuzz.c LIBRARIES roce_rig MAX_LENGTH 4096)
