set(fault_file ${PROJECT_SOURCE_DIR}/src/hub/faults/file.c)

vb_unit_test(fabric SOURCES fabric.c rig.c ${fault_file} LIBRARIES vb_fabric yaml)
vb_unit_test(fault_file SOURCES file.c ${fault_file} LIBRARIES vb_fabric yaml)
vb_unit_test(sim SOURCES sim.c rig.c ${fault_file} LIBRARIES vb_sim yaml)
vb_fuzz_test(fault_file SOURCES fuzz_file.c ${fault_file} LIBRARIES vb_fabric yaml
  CORPUS ${PROJECT_SOURCE_DIR}/examples/faults MAX_LENGTH 2048)
