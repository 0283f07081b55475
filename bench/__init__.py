"""Benchmarks, each with its baseline in the same run. docs/performance.md has the methods and the figures."""
