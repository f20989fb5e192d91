# What `verbena run --rsockets` preloads in front of rdma-core's librspreload.
vb_layer(rsockets OBJECT USES vb_libc)
target_compile_options(vb_rsockets PRIVATE -U_FORTIFY_SOURCE)

add_library(verbena-rsockets SHARED)
target_link_libraries(verbena-rsockets PRIVATE vb_rsockets)
target_link_options(verbena-rsockets PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(verbena-rsockets PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(verbena-preload verbena-rsockets)
install(TARGETS verbena-rsockets LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/verbena)
