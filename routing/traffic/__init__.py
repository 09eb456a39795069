"""Demands, load-dependent link costs, and the link loads that result from routes."""
