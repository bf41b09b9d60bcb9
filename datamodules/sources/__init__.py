"""One small loader for each kind of data set; `datamodules.registry` names them."""
