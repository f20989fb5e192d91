vb_unit_test(util SOURCES util.c LIBRARIES vb_core vb_util)
vb_unit_test(batching SOURCES batching.c LIBRARIES vb_util)
