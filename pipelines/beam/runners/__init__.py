"""Choosing and preparing the Beam runner."""
