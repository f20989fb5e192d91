vb_test(shm_polling_target COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/polling_target.sh)
