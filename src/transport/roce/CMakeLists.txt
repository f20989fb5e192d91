vb_layer(roce USES vb_transport vb_roce_io)
