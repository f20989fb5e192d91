# Names the missing libraries before the compiler trips over the first of them.

set(missing)
foreach(header infiniband/verbs.h rdma/rdma_cma.h isa-l/crc.h yaml.h json-c/json.h liburing.h
    nvme/types.h uuid/uuid.h elfutils/libdwfl.h)
  string(MAKE_C_IDENTIFIER VB_PLACE_OF_${header} place)
  find_path(${place} ${header})
  mark_as_advanced(${place})
  if(NOT ${place})
    list(APPEND missing ${header})
  endif()
endforeach()

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "These headers are missing: ${missing}.\n"
    "On Debian or Ubuntu, run: scripts/install-packages build\n"
    "Elsewhere, install the equivalents of the build group in scripts/packages.txt.")
endif()
