"""Benchmarks of tactics."""
