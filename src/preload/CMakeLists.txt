vb_layer(preload OBJECT USES vb_verbs ${CMAKE_DL_LIBS})
vb_optimise_together(vb_preload)

add_library(verbena-preload SHARED)
target_link_libraries(verbena-preload PRIVATE vb_preload vb_verbs)
vb_optimise_together(verbena-preload)

set(versions ${CMAKE_CURRENT_SOURCE_DIR}/versions.map)
# nodelete: a program may dlclose what it takes for libibverbs while our thread runs.
target_link_options(verbena-preload PRIVATE
  LINKER:--version-script=${versions} LINKER:-z,nodelete LINKER:--as-needed LINKER:-Bsymbolic-functions)
set_target_properties(verbena-preload PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${versions})

# dlopen must pass other names on with a tail call in every kind of build.
set_source_files_properties(dlopen.c PROPERTIES
  COMPILE_OPTIONS "-O2;-foptimize-sibling-calls;-fno-sanitize=all;-fno-lto")

include(descriptors.cmake)
