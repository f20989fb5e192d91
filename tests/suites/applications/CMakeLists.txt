# The recipe builds the bridge when it runs. This puts it under our warnings and linters too.
add_library(smb_bridge OBJECT ${PROJECT_SOURCE_DIR}/examples/smb-direct/bridge.c)

# Each runs with links cut under it. The time allows for installing it first.
set(recipe ${CMAKE_CURRENT_SOURCE_DIR}/recipe.sh)
foreach(name ceph mpi pytorch smb-direct spark hadoop)
  vb_test(application_${name} COMMAND ${recipe} ${name} --cut LABELS system TIMEOUT 900)
endforeach()
vb_test(application_ceph_one_host COMMAND ${recipe} ceph --one-host LABELS system TIMEOUT 900)
