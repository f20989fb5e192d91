vb_layer(net vb_roce vb_fabric)
