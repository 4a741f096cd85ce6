"""Stars and installs: from the file that a board's owner keeps, and stars from GitHub."""
