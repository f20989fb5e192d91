vb_unit_test(bounce SOURCES bounce.c LIBRARIES vb_ipc Threads::Threads)
