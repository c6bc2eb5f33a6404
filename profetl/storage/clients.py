"""Each store's client, set up so that the store accepts its requests, and so that it gives up on a silent store.

Whatever the user's `storage_options` say prevails.
"""

import logging
import os
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from weakref import WeakSet

from profetl.errors import UsageError

EXTRAS = {
    **dict.fromkeys(("s3", "s3a"), "s3"),
    **dict.fromkeys(("gs", "gcs"), "gcs"),
    **dict.fromkeys(("az", "abfs", "abfss"), "azure"),
    "obs": "obs",
    "oss": "oss",
}

# A request that meets silence is made three times, so a run ends in under a minute.
SILENCE_S = 15.0
_TRIES_IN_SILENCE = 3
_TRIES_IF_CUT_OFF = 5


class _Service(NamedTuple):
    """A store that speaks S3's protocol, but takes a bucket's name only as part of the host's."""

    domains: tuple[str, ...]
    example: str
    variables: dict[str, str]  # of the environment, by s3fs's option


SERVICES = {
    "obs": _Service(
        (".myhuaweicloud.com", ".myhuaweicloud.eu", ".myhwclouds.com"),
        "https://obs.cn-north-4.myhuaweicloud.com",
        {"key": "OBS_ACCESS_KEY_ID", "secret": "OBS_SECRET_ACCESS_KEY", "token": "OBS_SECURITY_TOKEN"},
    ),
    "oss": _Service(
        (".aliyuncs.com",),
        "https://oss-cn-hangzhou.aliyuncs.com",
        {"key": "OSS_ACCESS_KEY_ID", "secret": "OSS_ACCESS_KEY_SECRET", "token": "OSS_SESSION_TOKEN"},
    ),
}

_tuned: WeakSet[Any] = WeakSet()

# gcsfs logs a traceback for each error that it then raises.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


def connect(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """The file system and the path in it."""
    import fsspec

    protocol, _, rest = url.partition("://")
    # Other processes write here too, so a cached listing would lie.
    settings = {"use_listings_cache": False, **options}
    if protocol in ("s3", "s3a", *SERVICES):
        url, settings = f"s3://{rest}", s3_settings(protocol, fsspec.config.conf.get("s3", {}) | settings)
    elif protocol in ("gs", "gcs"):
        # gcsfs always makes six tries, and pauses for half a minute between them in all.
        settings = {"requests_timeout": _timeout(SILENCE_S / 3)} | settings
    elif protocol in ("http", "https"):
        settings["client_kwargs"] = {"timeout": _timeout(SILENCE_S)} | settings.get("client_kwargs", {})
    fs, path = fsspec.url_to_fs(url, **settings)
    return fs, path


def s3_settings(protocol: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options for s3fs, which also serves `obs://` and `oss://`."""
    settings = dict(options)
    named = settings.get("endpoint_url") or settings.get("client_kwargs", {}).get("endpoint_url")
    endpoint = named or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if service := SERVICES.get(protocol):
        variable = f"{protocol.upper()}_ENDPOINT"
        endpoint = settings.pop("endpoint", None) or named or os.environ.get(variable) or endpoint
        if not endpoint:  # or the request, signed with this service's key, would go to AWS
            raise ValueError(
                f"{protocol}:// needs an endpoint, such as {service.example}, in {variable} or endpoint_url"
            )
        if "key" not in settings:
            settings |= {option: os.environ[name] for option, name in service.variables.items() if os.environ.get(name)}
    config: dict[str, Any] = {"read_timeout": SILENCE_S}
    if endpoint:
        endpoint = endpoint if "://" in endpoint else f"https://{endpoint}"  # the consoles show it with no scheme
        if "endpoint_url" not in settings.get("client_kwargs", {}):
            settings["endpoint_url"] = endpoint
        # AWS's default checksums come in a chunked body, which other stores refuse, or store with its framing.
        for name in ("request_checksum_calculation", "response_checksum_validation"):
            config[name] = os.environ.get(f"AWS_{name.upper()}", "when_required").lower()
        host = urlsplit(endpoint).hostname or ""
        if service or any(host.endswith(known.domains) for known in SERVICES.values()):
            config["s3"] = {"addressing_style": "virtual"}
    return settings | {"config_kwargs": config | settings.get("config_kwargs", {})}


def tune(fs: Any) -> None:
    """Set what s3fs and adlfs have no option for. This may look for credentials."""
    if "s3" in fs.protocol and (client := fs.s3) not in _tuned:
        client.meta.events.register("needs-retry.s3", _give_up_without_answer)
        client.meta.events.register("after-call.s3.ListObjectsV2", _refuse_cut_listing)
        _tuned.add(client)
    elif "abfs" in fs.protocol and (client := fs.service_client) not in _tuned:
        # Left alone, Azure's client waits five minutes in all.
        limits = {"connection_timeout": SILENCE_S, "read_timeout": SILENCE_S, "retry_total": _TRIES_IN_SILENCE - 1}
        pauses = {"initial_backoff": SILENCE_S / 15, "increment_base": 1, "random_jitter_range": 0}
        mode = {"_location_mode": client.location_mode}
        fs.service_client = type(client)(client.url, client.credential, **limits, **pauses, **mode)
        _tuned.add(fs.service_client)


def copy(fs: Any, source: str, target: str) -> None:
    """Copy a file within the store. Azure may answer before it has done so."""
    fs.cp_file(source, target)
    if "abfs" in fs.protocol:
        from fsspec.asyn import sync

        sync(fs.loop, _await_azure_copy, fs, target)


async def _await_azure_copy(fs: Any, target: str) -> None:
    import asyncio  # slow to import, and a local job never needs it

    container, blob, _ = fs.split_path(target)
    client = fs.service_client.get_blob_client(container, blob)
    while (state := (await client.get_blob_properties()).copy).status == "pending":
        await asyncio.sleep(0.2)
    if state.status in ("failed", "aborted"):
        raise OSError(f"the store could not copy it ({state.status_description or state.status})")


def _give_up_without_answer(attempts: int, caught_exception: Exception | None, **_: Any) -> None:
    """s3fs repeats botocore's five tries up to 25 times, but not after a `ConnectionError`."""
    is_silent = "Timeout" in type(caught_exception).__name__
    if caught_exception and attempts >= (_TRIES_IN_SILENCE if is_silent else _TRIES_IF_CUT_OFF):
        raise ConnectionError(str(caught_exception)) from caught_exception


def _refuse_cut_listing(parsed: Mapping[str, Any], **_: Any) -> None:
    """A store that answers in the older form of listing would seem to hold only its first page of files."""
    if parsed.get("IsTruncated") and not parsed.get("NextContinuationToken") and parsed.get("MaxKeys") != 1:
        raise UsageError(
            f"the bucket {parsed.get('Name')} lists only its first files, as it does not support S3's ListObjectsV2."
            " Mount it, or use an ordinary bucket."
        )


def _timeout(seconds: float) -> Any:
    """Limits silence, and not how long a large transfer may take."""
    import aiohttp

    return aiohttp.ClientTimeout(total=None, sock_connect=seconds, sock_read=seconds)
