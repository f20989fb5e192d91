foreach(name run env doctor demo stat manual)
  vb_test(cli_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh)
endforeach()

foreach(name tools sandbox install)
  vb_test(cli_${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh LABELS system TIMEOUT 600)
endforeach()

# tools.sh builds it again with each sanitizer.
add_executable(loopback_write loopback_write.c)
target_link_libraries(loopback_write PRIVATE ibverbs)
