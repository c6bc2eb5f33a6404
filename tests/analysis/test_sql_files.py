"""DuckDB's threads read one handle at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from profetl.dataset.reader import Store
from profetl.dataset.sql_files import ListedFiles
from profetl.storage.location import Location


@pytest.mark.parametrize("is_remote", [False, True])
def test_another_threads_seek_does_not_move_a_read(demo, is_remote, tmp_path):
    store = Store(Location.of(demo))
    path = store.manifest.files("kernels")[0].path
    content = (demo / path).read_bytes()
    if is_remote:
        store = Store(Location.of(f"memory://{tmp_path.name}"), store.manifest)
        (store.location / path).write(content)
    with ListedFiles(store).open(path) as file, ThreadPoolExecutor(1) as other:
        file.seek(4)
        assert other.submit(lambda: (file.seek(100), file.read(16))[1]).result() == content[100:116]
        assert file.read(16) == content[4:20]
