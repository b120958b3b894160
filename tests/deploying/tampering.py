"""Taking our tar files apart, and putting them together otherwise."""

import hashlib
import io
import json
import tarfile


def members_of(path):
    with tarfile.open(path) as tar:
        return {header.name: tar.extractfile(header).read() for header in tar}


def write_tar(path, members, *extra_headers):
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            tar.addfile(header, io.BytesIO(data))
        for header in extra_headers:
            tar.addfile(header)
    return path


def with_manifest(members, **fields):
    manifest = json.loads(members["manifest.json"]) | fields
    return members | {"manifest.json": json.dumps(manifest).encode()}


def resealed(members):
    """`members` with checksums that fit whatever has been done to them."""
    names = sorted(members.keys() - {"manifest.json"})
    return with_manifest(members, sha256={n: hashlib.sha256(members[n]).hexdigest() for n in names})
