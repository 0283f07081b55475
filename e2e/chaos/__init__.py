"""Random edits under random faults, and what must hold all the same. docs/sandbox.md describes it."""
