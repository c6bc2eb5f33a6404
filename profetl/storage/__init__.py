"""Every path and URL, through fsspec."""
