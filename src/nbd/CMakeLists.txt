# The nbdkit plug-in behind `verbena nvme nbd`. Without nbdkit's header, that command says so.
find_path(VB_PLACE_OF_NBDKIT nbdkit-plugin.h)
mark_as_advanced(VB_PLACE_OF_NBDKIT)
if(NOT VB_PLACE_OF_NBDKIT)
  message(WARNING "nbdkit-plugin.h is missing, so `verbena nvme nbd` will not work.")
  return()
endif()

vb_layer(nbd OBJECT USES vb_nvme)
add_library(nbdkit-verbena-plugin MODULE)
target_link_libraries(nbdkit-verbena-plugin PRIVATE vb_nbd)
target_link_options(nbdkit-verbena-plugin PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
set_target_properties(nbdkit-verbena-plugin PROPERTIES PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS nbdkit-verbena-plugin LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/verbena)
