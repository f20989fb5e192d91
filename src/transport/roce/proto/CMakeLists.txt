vb_layer(roce_proto USES vb_core vb_crc)
