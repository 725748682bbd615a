"""Workbooks, read by calamine and typed by the rules for CSV."""
