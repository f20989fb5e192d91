foreach(way shared-memory wire)
  vb_test(pyverbs_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${way} LABELS system TIMEOUT 400)
endforeach()
