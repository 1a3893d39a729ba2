"""The method, as pure functions on arrays. Nothing here touches a file, a flag or a clock.

Start with `update.py`.
"""
