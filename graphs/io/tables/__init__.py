"""Parsing tables as people save them. Edge lists, traces and demands are all read from these."""
