"""A Tailrace worker and its peers, side by side. See docs/benchmarks.md."""
