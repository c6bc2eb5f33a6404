"""Horizon / D-Robotics `hrt_model_exec perf`. Its files hold averages and no timestamps, so they give no timeline."""
