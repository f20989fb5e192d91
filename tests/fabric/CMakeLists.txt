add_library(fabric_rig STATIC rig.c)
target_link_libraries(fabric_rig PUBLIC vb_hub_server)

vb_unit_test(fabric SOURCES fabric.c LIBRARIES fabric_rig)
