"""The last minute as each squad sees it: units' `tracks`, the `parties` that they make, and `facts` about pairs."""
