"""Reads a request into the blocks and prefixes that a cache sees."""
