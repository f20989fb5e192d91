# Fuzz targets. With clang and -DVERBENA_FUZZ=ON they are linked with libFuzzer, and every layer is
# instrumented. Otherwise a plain driver feeds them their corpus and seeded random bytes.

option(VERBENA_FUZZ "Build the fuzz targets with libFuzzer, ASan and UBSan" OFF)
set(VERBENA_FUZZ_SECONDS 4 CACHE STRING "How long ctest runs each libFuzzer target")
set(VERBENA_FUZZ_SEED 1 CACHE STRING "libFuzzer's seed; with 0 each run chooses one, and prints it")

if(VERBENA_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

# vb_fuzz_test(NAME SOURCES file... [LIBRARIES library...] [CORPUS folder] [MAX_LENGTH bytes])
# makes the program and the test fuzz_NAME. The sources define what lib/fuzz.h declares.
function(vb_fuzz_test name)
  cmake_parse_arguments(arg "" "CORPUS;MAX_LENGTH" "SOURCES;LIBRARIES" ${ARGN})
  if(NOT arg_MAX_LENGTH)
    set(arg_MAX_LENGTH 8192)
  endif()
  if(arg_CORPUS)
    get_filename_component(arg_CORPUS ${arg_CORPUS} ABSOLUTE)
  endif()
  add_executable(fuzz_${name} ${arg_SOURCES})
  target_link_libraries(fuzz_${name} PRIVATE ${arg_LIBRARIES})
  if(NOT TARGET fuzzers)
    add_custom_target(fuzzers)
  endif()
  add_dependencies(fuzzers fuzz_${name})

  if(VERBENA_FUZZ)
    set(found ${CMAKE_CURRENT_BINARY_DIR}/corpus_${name})
    file(MAKE_DIRECTORY ${found})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    math(EXPR timeout "${VERBENA_FUZZ_SECONDS} + 120")
    vb_test(fuzz_${name} LABELS fuzz TIMEOUT ${timeout} COMMAND fuzz_${name}
      -seed=${VERBENA_FUZZ_SEED} -max_total_time=${VERBENA_FUZZ_SECONDS}
      -max_len=${arg_MAX_LENGTH} -close_fd_mask=2 ${found} ${arg_CORPUS})
  else()
    target_sources(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests/lib/fuzz_driver.c)
    vb_test(fuzz_${name} LABELS fuzz COMMAND fuzz_${name} ${arg_MAX_LENGTH} ${arg_CORPUS})
  endif()
endfunction()
