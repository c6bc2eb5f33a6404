"""The public functions, which `profetl` exports and the command line calls."""
