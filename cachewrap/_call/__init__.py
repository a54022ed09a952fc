"""The life of one call, whichever SDK makes it."""
