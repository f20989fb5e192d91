# The library's own calls of these must reach the allocator or sanitizer that the program's do,
# which may stand before our hooks.
foreach(name free realloc mmap munmap)
  target_link_options(verbena-preload PRIVATE LINKER:--export-dynamic-symbol=${name})
endforeach()
