"""What tidlcheck can say without a model: the pages of `explain`, and the list of targets."""
