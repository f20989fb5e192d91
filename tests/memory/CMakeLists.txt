file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(zero_copy ${sources})
target_link_libraries(zero_copy PRIVATE harness uring Threads::Threads)
vb_test(zero_copy COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh TIMEOUT 300)
