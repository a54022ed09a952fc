"""The decisions: layout, plan and explanation. Nothing here does I/O, reads a clock or knows a wire format."""
