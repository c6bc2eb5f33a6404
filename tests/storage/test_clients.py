"""The settings that a client is given. Nothing here connects."""

import pytest

from profetl.storage.clients import s3_settings


@pytest.mark.parametrize(
    ("endpoint", "is_virtual"),
    [
        ("https://obs.cn-north-4.myhuaweicloud.com", True),
        ("oss-cn-hangzhou-internal.aliyuncs.com", True),
        ("https://obs.example.test:9000", False),
    ],
)
def test_s3_at_the_endpoint_of_obs_or_oss_puts_the_bucket_in_the_host(endpoint, is_virtual):
    settings = s3_settings("s3", {"endpoint_url": endpoint})
    assert settings["endpoint_url"] == f"https://{endpoint.removeprefix('https://')}"
    assert settings["config_kwargs"].get("s3") == ({"addressing_style": "virtual"} if is_virtual else None)
    assert settings["config_kwargs"]["request_checksum_calculation"] == "when_required"


def test_the_users_options_prevail():
    own = {"s3": {"addressing_style": "path"}, "read_timeout": 300}
    settings = s3_settings("oss", {"endpoint": "http://oss.test", "config_kwargs": own})
    assert settings["config_kwargs"].items() >= own.items()
    assert (settings["endpoint_url"], settings.get("endpoint")) == ("http://oss.test", None)
