"""NUTS, mode finding, maximum likelihood and diagnostics, for any likelihood on a tape."""
