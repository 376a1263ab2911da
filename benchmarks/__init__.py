"""A Tailrace worker and the Java connectors, side by side. See docs/benchmarks.md."""
