"""What earlier releases stored, brought into today's form. No other package knows old formats.

Version 1 is commit 8b0ec64, and version 2 is commit 083880e. Reading changes nothing on disk: a
folder is rewritten only when its run goes on.
"""
