"""One short file a command. Each imports its work when it runs, so help and errors are quick."""
