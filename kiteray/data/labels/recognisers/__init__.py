"""Recognisers: each looks at a folder or an archive for one way of keeping labels, and says what it saw.

To add one, write a module with a `recognise` function and list it in `finding.py`.
"""
