"""Plots of runs, and the frames of an environment as a GIF or in a window."""
