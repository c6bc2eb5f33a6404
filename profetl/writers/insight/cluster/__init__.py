"""The summaries that MindStudio Insight's cluster views read, as torch_npu and msprof-analyze write them.

`text_form` and `db_form` each write a card's own files, and a capture's `cluster_analysis_output`.
"""
