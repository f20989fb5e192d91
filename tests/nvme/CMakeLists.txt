set(here ${CMAKE_CURRENT_SOURCE_DIR})

vb_unit_test(nvme_parts SOURCES parts.c LIBRARIES vb_nvme)
vb_fuzz_test(nvme_capsule SOURCES fuzz_capsule.c LIBRARIES vb_nvme MAX_LENGTH 4096)
vb_fuzz_test(nbd_handshake SOURCES fuzz_nbd_handshake.c LIBRARIES vb_nbd MAX_LENGTH 1024)

add_library(nvme_rig STATIC rig.c)
target_link_libraries(nvme_rig PUBLIC vb_nvme cmocka)
foreach(name admin io faults kills paths injected)
  add_executable(test_nvme_${name} ${name}.c)
  target_link_libraries(test_nvme_${name} PRIVATE nvme_rig)
  vb_test(nvme_${name} COMMAND ${here}/run.sh shm $<TARGET_FILE:test_nvme_${name}>
    LABELS asan TIMEOUT 300)
endforeach()
foreach(transport wire iwarp ib)
  vb_test(nvme_${transport} COMMAND ${here}/run.sh ${transport}
    $<TARGET_FILE:test_nvme_admin> $<TARGET_FILE:test_nvme_io> LABELS asan)
endforeach()

# library.sh builds this again, from an installation.
add_executable(nvme_example example.c)
target_link_libraries(nvme_example PRIVATE verbena-nvme)

add_executable(test_nbd_client nbd_client.c)
target_link_libraries(test_nbd_client PRIVATE vb_util nbd cmocka)

foreach(name command operator failover nbd)
  vb_test(nvme_${name} COMMAND ${here}/${name}.sh LABELS asan TIMEOUT 300)
endforeach()
vb_test(nvme_library COMMAND ${here}/library.sh)
vb_test(nvme_disks COMMAND ${here}/disks.sh LABELS system)
vb_test(nvme_linux_rxe COMMAND ${here}/linux.sh roce LABELS system TIMEOUT 600)
vb_test(nvme_linux_siw COMMAND ${here}/linux.sh iwarp LABELS system TIMEOUT 900)
vb_test(nvme_new_libnvme COMMAND ${here}/new_libnvme.sh LABELS system TIMEOUT 900)
