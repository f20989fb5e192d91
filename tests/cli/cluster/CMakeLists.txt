foreach(name hosts programs faults)
  vb_test(cluster_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
endforeach()
vb_test(cluster_tools COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tools.sh LABELS system TIMEOUT 300)
