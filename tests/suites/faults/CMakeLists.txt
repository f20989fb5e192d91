add_executable(op_stream op_stream.c)
target_link_libraries(op_stream PRIVATE vb_util ibverbs rdmacm)

foreach(name links devices command recovery lab)
  vb_test(faults_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
endforeach()
foreach(name namespaces rxe)
  vb_test(faults_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh LABELS system TIMEOUT 300)
endforeach()
