"""Ready advisors, for `Agent(advise=...)`."""
