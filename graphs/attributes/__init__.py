"""The reader pipeline's shared stages: classify every column, convert units, build the network.

Files, DataFrames, networkx graphs and `Network.from_edges` pass through them. They need only numpy.
"""
