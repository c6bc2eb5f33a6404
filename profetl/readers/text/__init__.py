"""The vendor's text form: trace JSON, CSV reports and communication summaries, in any subset."""
