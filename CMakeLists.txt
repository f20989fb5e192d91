cmake_minimum_required(VERSION 3.18)
project(verbena VERSION 0.1.0 DESCRIPTION "RDMA on any Linux machine" LANGUAGES C)

option(VERBENA_WERROR "Treat compiler warnings as errors" OFF)
option(VERBENA_TESTS "Build the tests and benchmarks" OFF)
option(VERBENA_ASSERTIONS "Check invariants and lock ownership, and abort if one is broken" OFF)
set(VERBENA_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)
find_package(Threads REQUIRED)

include(cmake/Fuzz.cmake)
vb_add_subdirectories(src)
include(cmake/Install.cmake OPTIONAL)

if(VERBENA_TESTS)
  enable_testing()
  include(cmake/Tests.cmake)
  vb_add_subdirectories(tests)
endif()
