"""Work with several fits: sweep, compare and load."""
