"""Combines the changes that two requests made to one session."""

from typing import Any


def merge(data: dict[Any, Any], base: bytes, theirs: bytes, serializer: Any) -> None:
    """Bring into `data` what `theirs` changed since `base`, except in keys that `data` changed too.

    Comparing serialized forms finds nested edits, and tells 1 from True.
    """

    def stored_forms(session: dict[Any, Any]) -> dict[Any, bytes]:
        # The round trip gives keys as they come back: JSON turns 1 into "1".
        restored = serializer.loads(serializer.dumps(session))
        return {key: serializer.dumps({key: value}) for key, value in restored.items()}

    newer = serializer.loads(theirs)
    before, ours, after = map(stored_forms, (serializer.loads(base), data, newer))
    for key in before | after:
        if ours.get(key) == before.get(key) != after.get(key):
            if key in newer:
                data[key] = newer[key]
            else:
                data.pop(key, None)
