"""What moves between the host and a device."""


def record_traffic(device, monkeypatch):
    """A list that gets the direction and the bytes of each copy."""
    moved, upload, download = [], device.upload, device.download
    monkeypatch.setattr(
        device, "upload", lambda p, a: moved.append(("up", a.nbytes)) or upload(p, a)
    )
    monkeypatch.setattr(
        device, "download", lambda a, p: moved.append(("down", a.nbytes)) or download(a, p)
    )
    return moved
