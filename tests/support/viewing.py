"""`profetl view`, run as a user runs it."""

import re
import subprocess
from contextlib import contextmanager
from urllib.request import ProxyHandler, build_opener

from tests.support.converting import command, environment


@contextmanager
def viewing(*arguments, cwd=None, **env):
    """Yields the address, and the line for ssh. SIGTERM must end it cleanly."""
    line = command("view", *arguments, "--no-browser")
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True, cwd=cwd, env=environment(**env)) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0], process.stdout.readline()
        finally:
            process.terminate()
    assert process.returncode == 0


def fetched(address):
    with build_opener(ProxyHandler({})).open(address) as response:
        return response.read()
