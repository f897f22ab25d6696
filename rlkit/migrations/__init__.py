"""Migrations turn what an earlier rlkit stored into what today's would have stored. No other code knows the past.

There is one module for each kind of file. Its functions are pure, from stored dict to stored dict, and the reader of
that kind calls them once. The file itself changes only when it is next saved.
"""
