# With tests/ on the path, "memory/pages.h" would be the suite's.
set_property(DIRECTORY PROPERTY INCLUDE_DIRECTORIES "")
vb_unit_test(extents_lock SOURCES lock.c LIBRARIES vb_memory)
