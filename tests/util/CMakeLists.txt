vb_unit_test(util SOURCES util.c LIBRARIES vb_core vb_util)
