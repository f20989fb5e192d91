vb_unit_test(cm_mad SOURCES test_mad.c LIBRARIES vb_cm)
vb_unit_test(cm_exchange SOURCES test_exchange.c world.c LIBRARIES vb_cm)
vb_unit_test(cm_random SOURCES test_random.c world.c LIBRARIES vb_cm)
vb_fuzz_test(cm_mad SOURCES fuzz_mad.c LIBRARIES vb_cm MAX_LENGTH 2048)
