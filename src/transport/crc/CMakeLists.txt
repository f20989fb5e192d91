find_library(ISAL_LIBRARY isal REQUIRED)
vb_layer(crc USES vb_util ${ISAL_LIBRARY})
