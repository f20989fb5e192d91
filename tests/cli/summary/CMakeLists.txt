vb_test(cli_summary COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/summary.sh)
