"""Runs as charts, and charts as images and pages. Plotting libraries load only in the modules that draw."""
