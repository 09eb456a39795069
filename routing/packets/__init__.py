"""Packet-level simulation of FIFO drop-tail links."""
