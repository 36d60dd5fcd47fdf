"""Passes reports and decisions between a data-parallel trial and its ranks, which are busy with the user's code."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from tuner.storage.remote_files import Operation, run_operations


class RankReport(NamedTuple):
    metrics: dict[str, Any]
    checkpoint_folder: str | None
    has_restored: bool  # whether the rank has asked for the trial's checkpoint and got one
    call_site: int


class Relay:
    """An actor on the trial's node. It owns rank 0's pending report, and whether the ranks may continue.

    Reports are numbered from 1, and each is decided once for all ranks.
    """

    def __init__(self) -> None:
        self._changed = asyncio.Condition()
        self._checkpoint = ""
        self._report: RankReport | None = None
        self._decided = 0
        self._is_active = self._is_rank_0_running = False

    async def begin(self, checkpoint: str | None) -> None:
        await self._set(_checkpoint=checkpoint, _report=None, _decided=0, _is_active=True, _is_rank_0_running=True)

    async def is_alive(self) -> bool:
        return True

    async def end(self) -> None:
        await self._set(_is_active=False)

    async def on_rank_0_returned(self) -> None:
        await self._set(_is_rank_0_running=False)

    async def next_report(self, decided: int) -> RankReport | None:
        """Let the ranks continue after report number `decided`, and wait for the next. None once the trial ends."""
        await self._set(_decided=decided)
        await self._wait_until(lambda: self._report is not None)
        report, self._report = self._report, None
        return report

    async def may_continue(self, number: int, report: RankReport | None) -> bool:
        """Every rank waits here for the decision on report `number`. Only rank 0 passes a report."""
        if report is not None:
            await self._set(_report=report)
        await self._wait_until(lambda: self._decided >= number or not self._is_rank_0_running)
        return self._is_active

    async def wait_for_end(self) -> None:
        await self._wait_until(lambda: False)

    async def files(self, operations: list[Operation]) -> list[Any]:
        """Serves the checkpoint to a rank on another node."""
        folder, name = os.path.split(self._checkpoint)
        return await asyncio.to_thread(run_operations, folder, operations, within=name)

    async def _set(self, **state: Any) -> None:
        async with self._changed:
            vars(self).update(state)
            self._changed.notify_all()

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Also returns when the trial ends."""
        async with self._changed:
            await self._changed.wait_for(lambda: condition() or not self._is_active)
