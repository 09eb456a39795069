"""Traces and demands: values for pairs of nodes, arranged in rounds."""
