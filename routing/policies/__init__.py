"""Routing policies. Each file holds a compiled `Learner` and the `Policy` that users see."""
