vb_unit_test(sim SOURCES sim.c LIBRARIES vb_sim fabric_rig)
