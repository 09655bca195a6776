"""The parts of a printed result, one module per topic.

A module joins by defining `ORDER` and `sections(summary, *, details)`,
`comparison_sections(comparison, *, details)` or both. Each yields renderables, and nothing where
it has no data. The headline has order 10, operators 30, findings 90.

Without `details`, a whole result should fit one screen. Doubts, gates, changed outputs and what
the user asked for with a flag are shown all the same.
"""
