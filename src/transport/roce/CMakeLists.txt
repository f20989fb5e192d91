vb_layer(roce USES vb_device vb_roce_io)
