vb_layer(iwarp_proto USES vb_core vb_crc)
