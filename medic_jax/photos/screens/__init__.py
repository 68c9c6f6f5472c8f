"""Compares screens and documents, whose pixels are exact enough to be matched one by one."""
