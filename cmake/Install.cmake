# What `cmake --install` puts where, and the Debian package that `cpack` makes of it.

install(TARGETS verbena RUNTIME DESTINATION ${CMAKE_INSTALL_BINDIR})
# Out of the linker's sight, since nothing links it. src/hub/protocol/CMakeLists.txt knows this place.
if(TARGET verbena-preload)
  install(TARGETS verbena-preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/verbena)
endif()

configure_file(man/verbena.1 man/man1/verbena.1 @ONLY)
# Each command's page is made from its --help, which takes a `verbena` that runs here.
if(NOT CMAKE_CROSSCOMPILING AND NOT VERBENA_SANITIZE)
  add_custom_command(OUTPUT man/man1/verbena-run.1 DEPENDS verbena man/from-help
    COMMAND ${PROJECT_SOURCE_DIR}/man/from-help $<TARGET_FILE:verbena> man/man1
    COMMENT "Making man pages" VERBATIM)
  add_custom_target(man ALL DEPENDS man/man1/verbena-run.1)
endif()
install(DIRECTORY ${PROJECT_BINARY_DIR}/man/man1 DESTINATION ${CMAKE_INSTALL_MANDIR})

install(FILES completion/verbena.bash RENAME verbena
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES LICENSE RENAME copyright DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
# Only sources: an example that was built in place would be packaged, with its dependencies.
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL
  USE_SOURCE_PERMISSIONS FILES_MATCHING REGEX "(\\.(c|conf|java|md|py|sh|supp|svg|yaml)|/Makefile)$")

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Verbena project")
set(CPACK_PACKAGE_DESCRIPTION
  "Verbena gives unmodified libibverbs and librdmacm programs an RDMA device with
no hardware, kernel module or root: shared memory on one host, and RoCEv2 or
iWARP between hosts. It also injects faults and serves NVMe over Fabrics.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libdw1 | libdw1t64")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-utils, rdmacm-utils, perftest")
include(CPack)
