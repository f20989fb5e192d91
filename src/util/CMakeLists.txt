vb_layer(util USES Threads::Threads)
