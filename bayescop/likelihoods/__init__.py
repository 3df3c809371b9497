"""Likelihood terms, simulators, and distributions for anyone's `pm.Model`."""
