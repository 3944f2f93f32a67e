"""What docs/styles.md quotes. Run each as `python -m benchmarks.styles.NAME`."""
