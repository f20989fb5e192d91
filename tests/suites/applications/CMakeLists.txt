# The recipe builds the bridge when it runs. This puts it under our warnings and linters too.
add_library(smb_bridge OBJECT ${PROJECT_SOURCE_DIR}/examples/smb-direct/bridge.c)
