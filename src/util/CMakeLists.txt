vb_layer(util Threads::Threads)
