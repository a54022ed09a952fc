"""Says why a call read less from the cache than it could have."""
