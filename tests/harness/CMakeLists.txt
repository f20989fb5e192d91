file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(harness STATIC ${sources})
target_link_libraries(harness PUBLIC ibverbs rdmacm cmocka Threads::Threads)
