"""profetl with other programs. `make test` does not import these modules; `make test-all` runs them."""
