vb_test(linux_roce COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh LABELS system TIMEOUT 1200)
