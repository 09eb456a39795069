"""Experiments: policies x pairs x seeds x parameter values, with or without events."""
