"""The default learner: E2DM modified to be a true metric. docs/methods.md explains each change."""
