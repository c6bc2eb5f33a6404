"""What the tests share: real captures, converting, and outside oracles."""
