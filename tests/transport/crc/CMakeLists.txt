vb_unit_test(crc SOURCES crc.c LIBRARIES vb_crc)
