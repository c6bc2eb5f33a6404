"""A dataset on the screen: `profetl view`, which serves it on loopback, and notebooks."""
