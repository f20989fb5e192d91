vb_layer(hub_protocol USES vb_fabric vb_iwarp_proto vb_core ${CMAKE_DL_LIBS})

# An installed library and command find each other by relative paths, so the tree can be moved.
file(RELATIVE_PATH lib_to_bin ${CMAKE_INSTALL_FULL_LIBDIR}/verbena ${CMAKE_INSTALL_FULL_BINDIR})
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/verbena)
set_source_files_properties(locate.c PROPERTIES COMPILE_DEFINITIONS
  "VB_LIB_TO_BIN=\"${lib_to_bin}\";VB_BIN_TO_LIB=\"${bin_to_lib}\"")
