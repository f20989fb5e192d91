vb_layer(capture USES vb_roce_proto)
