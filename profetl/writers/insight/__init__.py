"""What MindStudio Insight imports: its text and db forms, the cluster's analysis, and operator profiles."""
