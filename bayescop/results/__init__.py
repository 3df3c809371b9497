"""Fits, and everything computed from them."""
