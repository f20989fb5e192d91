# Helpers with which each folder of tests/ declares its tests.
#
# `make test` runs every test but those labelled "system" (they need root, QEMU or conda-forge),
# which `make test-all` adds. A test that cannot run says why and exits with 77.

include_directories(${PROJECT_SOURCE_DIR}/tests)

# vb_test(NAME COMMAND word... [LABELS label...] [TIMEOUT seconds])
function(vb_test name)
  cmake_parse_arguments(arg "" "TIMEOUT" "COMMAND;LABELS" ${ARGN})
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 120)
  endif()
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES LABELS "${arg_LABELS}" TIMEOUT ${arg_TIMEOUT}
    SKIP_RETURN_CODE 77 ENVIRONMENT "VB_BUILD=${PROJECT_BINARY_DIR}")
endfunction()

# vb_unit_test(NAME SOURCES file... [LIBRARIES library...]): a cmocka program, run as it is.
function(vb_unit_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE ${arg_LIBRARIES} cmocka)
  vb_test(${name} COMMAND test_${name} LABELS unit)
endfunction()
