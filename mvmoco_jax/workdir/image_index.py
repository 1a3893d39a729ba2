"""What reading the images has found, kept with a run whose hosts share the work or come and go."""

import json
import uuid
from typing import Any, Self

from mvmoco_jax.distributed import hosts
from mvmoco_jax.workdir.workdir import IMAGE_INDEX, Workdir, is_own_name


class WorkdirIndex:
    """A `SharedIndex`. Each addition is a file of its own, so no host waits for another."""

    def __init__(self, workdir: Workdir) -> None:
        self._workdir, self._seen = workdir, set[str]()
        self.start = hosts.rank() / hosts.count()

    @classmethod
    def where_useful(cls, workdir: Workdir | None, data_path: str) -> Self | None:
        """One host with a disk has its cache. Another run's directory is left untouched."""
        if not workdir or not (workdir.in_bucket or hosts.count() > 1):
            return None
        if workdir.holds_run():
            return cls(workdir) if workdir.record().settings.data.path == data_path else None
        taken = any(map(is_own_name, set(workdir.storage.names()) - {IMAGE_INDEX}))
        return None if taken else cls(workdir)

    def add(self, source: str, rows: dict[str, Any]) -> None:
        self._seen.add(name := f"{source}-{uuid.uuid4().hex}.json")
        with self._workdir.naming_write_errors(IMAGE_INDEX):
            self._workdir.storage.write(f"{IMAGE_INDEX}/{name}", json.dumps(rows).encode())

    def news(self, source: str) -> list[bytes]:
        storage = self._workdir.storage
        names = {name for name in storage.names(IMAGE_INDEX) if name.startswith(f"{source}-")}
        names, self._seen = names - self._seen, names | self._seen
        return [storage.read(f"{IMAGE_INDEX}/{name}") or b"" for name in sorted(names)]
