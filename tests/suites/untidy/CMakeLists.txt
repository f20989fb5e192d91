add_executable(untidy_steps steps.c)
target_link_libraries(untidy_steps PRIVATE ibverbs rdmacm)

vb_test(untidy_daemons COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/daemons.sh)
vb_test(untidy_directories COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/directories.sh)
vb_test(untidy_users COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/users.sh LABELS system)
