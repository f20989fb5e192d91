vb_layer(roce_io USES vb_capture vb_fabric vb_roce_proto)
