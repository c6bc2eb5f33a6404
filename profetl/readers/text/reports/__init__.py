"""The CSV and JSON reports beside a trace. They add to the trace's rows, or stand in for them."""
