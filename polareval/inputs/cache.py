"""Remember recent results. A cache changes how long an answer takes, and never the answer."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, TypeVar

T = TypeVar("T")


class Cache:
    """Holds the last few values asked for. It is safe under threads, and a pickled copy is empty."""

    def __init__(self, size: int = 128) -> None:
        self._size = size
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = Lock()

    def peek(self, key: Hashable) -> Any:
        """The value under this key, or None."""
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def put(self, key: Hashable, value: T) -> T:
        with self._lock:
            self._values[key] = value
            if len(self._values) > self._size:
                self._values.popitem(last=False)
        return value

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Two threads that miss at once each make the value, so that neither waits for the other."""
        found: T | None = self.peek(key)
        return self.put(key, make()) if found is None else found

    def __reduce__(self) -> tuple[type["Cache"], tuple[int]]:
        return Cache, (self._size,)
