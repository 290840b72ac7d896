"""Process-wide settings that concurrent calls override together."""

import os
import threading
from collections.abc import Callable


class SharedOverride:
    """A context whose first user calls `apply`, and whose last calls the function it returned."""

    _restore: Callable[[], None]

    def __init__(self, apply: Callable[[], Callable[[], None]]) -> None:
        self._apply, self._lock, self._is_forking = apply, threading.Lock(), False
        #: The thread of each open context.
        self._users: list[int] = []
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._lock_before_fork,
                after_in_parent=self._unlock_in_parent,
                after_in_child=self._reset_in_child,
            )

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._restore = self._apply()
            self._users.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            # A generator's context may end in another thread than the one where it began.
            thread_id = threading.get_ident()
            self._users.remove(thread_id if thread_id in self._users else self._users[0])
            if not self._users:
                self._restore()

    def _lock_before_fork(self) -> None:
        self._lock.acquire()
        self._is_forking = True

    def _unlock_in_parent(self) -> None:
        # If another thread created this object during the fork, the lock was not acquired.
        if self._is_forking:
            self._is_forking = False
            self._lock.release()

    def _reset_in_child(self) -> None:
        """Drop the contexts of the parent's other threads, which never end in a forked child."""
        self._lock, self._is_forking = threading.Lock(), False
        if self._users:
            self._users = [user for user in self._users if user == threading.get_ident()]
            if not self._users:
                self._restore()
