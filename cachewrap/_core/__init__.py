"""The decisions: layout, plan and explanation. Nothing here names a vendor, does I/O or reads a clock."""
