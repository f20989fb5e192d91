find_library(ISAL_LIBRARY isal REQUIRED)
vb_layer(roce vb_core ${ISAL_LIBRARY})
