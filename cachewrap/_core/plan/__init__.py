"""Learns from traffic which prefixes come back, and chooses the breakpoints."""
