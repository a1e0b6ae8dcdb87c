"""A worker's private folder: what the host and the guest both know about it."""

TEMP = ".tmp"  # inside the folder, for temporary files and libraries' caches

# On the wire a snippet's Path, and a file among recorded arguments, is Member(FILE_KEY, kind, ...).
FILE_KEY, PATH, FILE = "/", "path", "file"

# Set in a worker before it serves. In the host they stay as they are here.
path: str | None = None  # the folder's real path, which is also the current directory
mounts: dict[str, str] = {}  # real paths by name; each is a link of that name in the folder
writable = False  # not with disk_mb=0 and mounts, nor where the kernel couldn't confine writing
disk_mb = 0


def most_files(disk_mb: int) -> int:
    """How many files and folders a quota has room for."""
    return min(max(32 * disk_mb, 256), 10_000)
