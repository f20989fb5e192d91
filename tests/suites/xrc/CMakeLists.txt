add_executable(xrc xrc.c)
target_link_libraries(xrc PRIVATE harness)

foreach(way mapped ring wire)
  vb_test(xrc_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${way} LABELS asan)
  vb_test(xrc_pingpong_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pingpong.sh ${way})
endforeach()
