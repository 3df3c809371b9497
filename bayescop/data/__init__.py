"""Formulas, checks and packing: frames in, plain arrays out."""
