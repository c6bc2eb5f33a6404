"""The `FRAMEWORK` folder of an unparsed `*_ascend_pt` or `*_ascend_ms`."""
