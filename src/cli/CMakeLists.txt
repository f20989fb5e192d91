find_package(PkgConfig REQUIRED)
pkg_check_modules(NL_ROUTE REQUIRED IMPORTED_TARGET libnl-route-3.0)

vb_layer(cli RECURSE OBJECT USES vb_nbd vb_sim vb_hub_server vb_findings json-c ibverbs rdmacm m
  PkgConfig::NL_ROUTE)

add_executable(verbena)
# Nothing names the hub's services: they register themselves.
target_link_libraries(verbena PRIVATE
  -Wl,--whole-archive vb_hub_server -Wl,--no-whole-archive vb_cli)
set_target_properties(verbena PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
