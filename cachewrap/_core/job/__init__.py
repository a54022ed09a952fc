"""For requests that are all known in advance: which prefixes they share, and in what order to send them."""
