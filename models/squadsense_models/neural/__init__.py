"""What the networks of formations and of tactics share, in serving and in training."""
