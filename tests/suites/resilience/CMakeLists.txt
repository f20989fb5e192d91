file(GLOB sources CONFIGURE_DEPENDS *.c)
add_executable(resilience ${sources})
target_link_libraries(resilience PRIVATE harness)

foreach(way mapped cross-copy ring wire)
  vb_test(resilience_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${way} TIMEOUT 400)
endforeach()
vb_test(soak COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/soak.sh 20 LABELS system TIMEOUT 300)
