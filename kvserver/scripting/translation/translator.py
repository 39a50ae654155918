"""Decides when a script runs in translation."""

from typing import Final
from weakref import WeakSet

from kvserver.config.build import COMPILED
from kvserver.config.log import log
from kvserver.config.settings import Integer
from kvserver.resp.replies import Reply
from kvserver.resp.text import to_text
from kvserver.scripting.execution import Execution, Script, Translation
from kvserver.scripting.translation.runtime import Runtime

TRANSLATE_AFTER: Final = Integer(
    "lua-translate-after",
    100 if COMPILED else -1,
    "How many times Lua runs a simple script before a translation takes over. -1 is for ever, and"
    " is the default of an uncompiled server, where Lua is mostly faster.",
    low=-1,
)

MAX_SOURCE: Final = 8192
_MAX_TRANSLATIONS: Final = 256


class Translator:
    def __init__(self, execution: Execution) -> None:
        self._runtime = Runtime(execution)
        self.runs = 0
        self.given_up = 0
        self._translations: WeakSet[Translation] = WeakSet()

    def takes(self, script: Script) -> bool:
        """False if Lua is to run the script this time."""
        if script.runs_in_lua < TRANSLATE_AFTER.value or TRANSLATE_AFTER.value < 0:
            script.runs_in_lua += 1
            return False
        if script.source and len(self._translations) < _MAX_TRANSLATIONS:
            self._translate(script)
        return script.translation is not None

    def run(self, script: Script, args: list[bytes], key_count: int, size: int) -> Reply:
        """Raises GiveUp, and then `give_up` must follow."""
        assert script.translation is not None
        self.runs += 1
        return self._runtime.run(script.translation, args, key_count, size)

    def give_up(self, script: Script) -> list[Reply]:
        """Returns the replies so far, last first."""
        self.given_up += 1
        # This run costs double, so a script that often gives up must mostly stay in Lua.
        script.runs_in_lua = 0
        replies, self._runtime.replies = self._runtime.replies, []
        return replies[::-1]

    def _translate(self, script: Script) -> None:
        # Not at the top, which would slow the server's start.
        from kvserver.scripting.translation.statements import to_python
        from kvserver.scripting.translation.tokens import Untranslatable

        source, script.source = script.source, b""
        try:
            translation = self._runtime.load(to_python(source))
        # Python refuses some nesting that Lua allows, with one of the last three.
        except (Untranslatable, SyntaxError, RecursionError, MemoryError) as reason:
            log.debug("Script %s stays in Lua, because of %s", to_text(script.name), reason)
            return
        script.translation = translation
        self._translations.add(translation)
