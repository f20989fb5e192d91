vb_layer(sim USES vb_fabric vb_roce_proto)
