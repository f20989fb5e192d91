add_library(neighbour SHARED neighbour.c)
set_target_properties(neighbour PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/private)

# It is not linked with libibverbs.
add_executable(loading loading.c)
target_link_libraries(loading PRIVATE cmocka ${CMAKE_DL_LIBS})
target_link_options(loading PRIVATE LINKER:--enable-new-dtags)
set_target_properties(loading PROPERTIES BUILD_RPATH ${CMAKE_CURRENT_BINARY_DIR}/private)
add_dependencies(loading neighbour)

vb_test(loading COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh)

foreach(way mapped cross-copy ring ib wire iwarp)
  vb_test(rsockets_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/rsockets.sh ${way})
endforeach()
foreach(way hosts iwarp-hosts)
  vb_test(rsockets_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/rsockets.sh ${way} LABELS system)
endforeach()

add_library(tripwire SHARED tripwire.c)
target_link_libraries(tripwire PRIVATE vb_util ${CMAKE_DL_LIBS})
vb_test(other_libraries COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/others.sh)
