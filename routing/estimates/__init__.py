"""Per-link estimators. They are independent of the source-target pair."""
