# Sends the library's own calls of each function that descriptors.c wraps through that file.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS descriptors.c)
file(STRINGS descriptors.c wrappers REGEX "^WRAP")
foreach(line IN LISTS wrappers)
  string(REGEX REPLACE "^WRAP[A-Z_]*\\([a-z_]+, ([a-z0-9_]+),.*" "\\1" name "${line}")
  target_link_options(verbena-preload PRIVATE LINKER:--wrap=${name})
endforeach()

# The linker wraps only calls between objects, so what defines such a function stays apart.
set_property(SOURCE descriptors.c open.c ucma.c APPEND PROPERTY COMPILE_OPTIONS -fno-lto)
