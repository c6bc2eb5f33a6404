"""The vendor's vocabulary, which readers and writers share: names, units and spellings."""
