vb_layer(nvme RECURSE USES vb_util ibverbs rdmacm uring uuid)
target_include_directories(vb_nvme PUBLIC include)

# The host alone, as a library for other programs.
file(GLOB host_sources CONFIGURE_DEPENDS *.c host/*.c)
add_library(verbena-nvme SHARED ${host_sources})
target_include_directories(verbena-nvme PUBLIC include PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/headers)
target_link_libraries(verbena-nvme PRIVATE vb_util ibverbs rdmacm uuid)
set_target_properties(verbena-nvme PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)

# The pkg-config file finds the rest from its own place, so that an installation can be moved.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
  ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(verbena-nvme.pc.in verbena-nvme.pc @ONLY)

install(TARGETS verbena-nvme LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY include/verbena DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/verbena-nvme.pc
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
