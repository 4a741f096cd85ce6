"""The first process of every box. It moves files, runs commands and relays connections, all on one stream.

It is copied into containers as a package of its own, so it imports the standard library alone, and its own
modules by relative name.
"""
