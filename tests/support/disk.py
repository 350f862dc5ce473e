"""A disk that can really fill up."""

import os
from pathlib import Path

from tests.support.failpoints import ALWAYS, doing_at, listener
from tests.support.processes import Worker


class Disk:
    """A small file system, which exists only for what the cluster starts `inside`."""

    def __init__(self, cluster, program, megabytes):
        self.path = cluster.folder / "disk"
        self.path.mkdir()
        mount = f"mount -t tmpfs -o size={megabytes}m disk {self.path} && echo up && exec cat"
        unshare = [program("unshare"), "--map-root-user", "--mount", "sh", "-c", mount]
        holder = cluster.start(Worker, unshare, None)
        assert holder.next_line() == "up"
        own = f"/proc/{holder.process.pid}"
        self.from_outside = Path(f"{own}/root{self.path}")
        self.inside = [program("nsenter"), f"--user={own}/ns/user", f"--mount={own}/ns/mnt"]
        self.inside += ["--preserve-credentials", f"--wd={cluster.folder}"]
        self._folder = cluster.folder

    def filling_up_at(self, place):
        return doing_at(self._folder, place, self._filling())

    def staying_full_from(self, place):
        """From that failpoint on, the disk is filled again before each write of a manifest."""
        later = listener("manifest.write", self._filling(), ALWAYS)
        return doing_at(self._folder, place, f"exec({later!r}, {{}})")

    def _filling(self):
        ballast = f"f := os.open({str(self.path / 'ballast')!r}, os.O_WRONLY | os.O_CREAT)"
        free = f"(s := os.statvfs({str(self.path)!r})).f_bavail * s.f_frsize"
        return f"os.posix_fallocate({ballast}, 0, os.fstat(f).st_size + {free})"

    def take_the_output_of(self, cluster):
        cluster.out = self.path / "out"
        cluster.enter_context(cluster.through(*self.inside))
        cluster.out_from_outside = self.from_outside / "out"

    def make_room(self):
        os.truncate(self.from_outside / "ballast", 0)
