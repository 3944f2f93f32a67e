"""What goes with winning: `evidence` sums up each match, `figures` resamples matches, and `page` shows the result."""
