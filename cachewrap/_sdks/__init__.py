"""One module per SDK, which only intercepts requests and attaches stats. All use of private names is here."""
