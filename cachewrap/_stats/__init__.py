"""From a provider's counters to dollars, on the response and in the log."""
