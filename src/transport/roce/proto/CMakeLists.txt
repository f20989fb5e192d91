find_library(ISAL_LIBRARY isal REQUIRED)
vb_layer(roce_proto USES vb_core ${ISAL_LIBRARY})
