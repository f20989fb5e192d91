set(here ${CMAKE_CURRENT_SOURCE_DIR})
foreach(way mapped hosts)
  vb_test(stacks_${way} COMMAND ${here}/middleware.sh ${way} LABELS system TIMEOUT 400)
endforeach()
vb_test(stacks_mpi COMMAND ${here}/mpi.sh LABELS system TIMEOUT 600)
vb_test(stacks_exports COMMAND ${here}/exports.sh LABELS system TIMEOUT 600)

# The example is built by mpicc when it runs. This puts it under our warnings and linters too.
find_package(PkgConfig)
pkg_check_modules(MPI QUIET IMPORTED_TARGET ompi-c)
if(MPI_FOUND)
  add_library(mpi_example OBJECT ${PROJECT_SOURCE_DIR}/examples/mpi/collectives.c)
  target_link_libraries(mpi_example PRIVATE PkgConfig::MPI)
endif()
