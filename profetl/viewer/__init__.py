"""`profetl view`: one dataset's report and timeline, served on loopback."""
