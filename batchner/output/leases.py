"""Locks on S3, which has none: a claim is an empty object that its holder keeps renewing.

Whoever claims and then lists sees every earlier claim, so two cannot both think themselves alone.
A holder that is cut off can lose its claim unawares; it then writes the same parts as its
successor, under the same names.
"""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from batchner.corpus import s3
from batchner.output.prefix import Prefix

_RENEW_SECONDS = 3
_EXPIRY_SECONDS = 15


class Leases:
    """Has the methods of `FileLocks`."""

    def __init__(self, claims: Prefix) -> None:
        self._claims = claims

    def run(self, shared: bool) -> AbstractContextManager[None]:
        if shared:
            return self._held("shard", ("whole",), is_patient=False)
        return self._held("whole", ("whole", "shard"), is_patient=False)

    def turn(self) -> AbstractContextManager[None]:
        return self._held("turn", ("turn",), is_patient=True)

    @contextmanager
    def _held(self, kind: str, rivals: tuple[str, ...], is_patient: bool) -> Iterator[None]:
        name, released = f"{kind}-{uuid.uuid4().hex}", threading.Event()
        renewer = threading.Thread(target=self._renew, args=(name, released), daemon=True)
        try:
            self._claim(name, rivals, is_patient)
            renewer.start()
            yield
        finally:
            released.set()
            if renewer.is_alive():
                renewer.join()
                with suppress(OSError):  # it expires by itself
                    self._claims.delete(name)

    def _claim(self, name: str, rivals: tuple[str, ...], is_patient: bool) -> None:
        first_seen: dict[str, int] = {}
        longest_pause = 0.2
        while True:
            self._claims.write(name, b"")
            if not (others := self._live_claims(name, rivals)):
                return
            self._claims.delete(name)
            # Only a renewal tells a running holder from one that was killed a moment ago.
            ages = [at - first_seen.setdefault(other, at) for other, at in others.items()]
            if max(ages) >= _RENEW_SECONDS and not is_patient:
                raise BlockingIOError
            time.sleep(random.uniform(0, longest_pause))
            longest_pause = min(2 * longest_pause, max(_RENEW_SECONDS, len(others)))

    def _live_claims(self, own: str, rivals: tuple[str, ...]) -> dict[str, int]:
        """When each was last renewed. All times are the server's, whatever the clocks here say."""
        times = {each.base_name: each.mtime_ns // 10**9 for each in s3.objects(self._claims.path)}
        now = times.pop(own)
        for expired in [name for name, at in times.items() if now - at > _EXPIRY_SECONDS]:
            self._claims.delete(expired)
            del times[expired]
        return {name: at for name, at in times.items() if name.startswith(rivals)}

    def _renew(self, name: str, released: threading.Event) -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(OSError):  # the job's own writes report an outage
                self._claims.write(name, b"")
