vb_test(layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers.sh)
