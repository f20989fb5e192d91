include(CheckSymbolExists)
set(CMAKE_REQUIRED_LIBRARIES ibverbs)
check_symbol_exists(ibv_wr_flush infiniband/verbs.h HAVE_IBV_WR_FLUSH)

add_executable(pmem_flush flush.c)
target_link_libraries(pmem_flush PRIVATE rdmacm ibverbs)
if(NOT HAVE_IBV_WR_FLUSH)
  target_compile_definitions(pmem_flush PRIVATE OLD_HEADERS)
endif()

# The test builds the example as a user would; this target is for the compiler's and linter's checks.
find_library(RPMA_LIBRARY rpma)
if(RPMA_LIBRARY)
  add_executable(rpma_copy ${PROJECT_SOURCE_DIR}/examples/rpma/rpma-copy.c)
  target_link_libraries(rpma_copy PRIVATE ${RPMA_LIBRARY})
endif()

set(here ${CMAKE_CURRENT_SOURCE_DIR})
vb_test(pmem_flush COMMAND ${here}/flush.sh $<TARGET_FILE:pmem_flush>)
vb_test(pmem_new_headers COMMAND ${here}/flush.sh LABELS system TIMEOUT 600)
vb_test(pmem_rxe COMMAND ${here}/rxe.sh LABELS system TIMEOUT 600)
vb_test(pmem_rpma COMMAND ${here}/rpma.sh LABELS system)
