"""`data_parallel`: one function on several ranks, as one trial."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tuner.common.validators import checked, flag, whole
from tuner.distributed import hosting, placement
from tuner.distributed.backends import Backend, Endpoint, backend_named
from tuner.distributed.rank import Rank, RankConfig, RankOutcome
from tuner.distributed.relay import RankReport, Relay
from tuner.errors import InputError, TunerError
from tuner.execution import session
from tuner.execution.ray.deaths import is_out_of_memory
from tuner.execution.ray.payload import pickled
from tuner.execution.trainable import BoundTrainable, bound, check_trainable
from tuner.execution.trial.attempt import Attempt
from tuner.execution.trial.failures import HelperLostError, NodeLostError, OutOfMemoryError
from tuner.model.checkpoint import Checkpoint
from tuner.model.resources import Bundle, Resources

_CLEANUP_TIMEOUT_S = 10.0
_ROOT_CAUSE_WAIT_S = 0.3  # when a rank dies, the others' collectives fail just before Ray reports the death
_RELAY_LOST = "the process that passes messages between its ranks has died"
_Relay = ray.remote(Relay)
_idle_groups: list[_RankGroup] = []  # at most one, kept from this process's last trial for reuse


def data_parallel(
    train_fn: Callable[..., Any],
    num_workers: int = 2,
    backend: str = "torch",
    resources_per_worker: Mapping[str, Any] | None = None,
    num_parameter_servers: int = 0,
    share_cuda_visible_devices: bool = False,
) -> BoundTrainable:
    """Return a trainable that runs `train_fn` on `num_workers` ranks, as one trial.

    `backend` says whose process group is set up: "torch", "tensorflow" or "horovod". Only rank 0's results and
    checkpoints are recorded. The other ranks must call `report()` as often as rank 0 does, or never.

    A rank sees only its own GPUs. With `share_cuda_visible_devices`, it sees all of the trial's GPUs on its node.
    """
    inner = bound(train_fn)
    if inner.is_class or inner.resources:
        raise InputError("must be a function of the config. Give its resources as resources_per_worker.", ("train_fn",))
    workers = checked("num_workers", whole(1), num_workers)
    servers = checked("num_parameter_servers", whole(0), num_parameter_servers)
    [bundle] = Resources.parse(resources_per_worker or {}).bundles
    chosen = backend_named(backend, servers, checked("share_cuda_visible_devices", flag, share_cuda_visible_devices))
    bundles = (*[bundle] * workers, *[{"CPU": bundle["CPU"]}] * servers)
    # The trial's own process only passes messages, so it reserves nothing.
    return BoundTrainable(_DataParallel(inner.target, chosen, bundles), inner.parameters, Resources(({}, *bundles)))


class _DataParallel:
    """The trial's function. It runs the user's on a group of ranks, and reuses the last trial's group if it can."""

    def __init__(self, function: Callable[..., Any], backend: Backend, bundles: tuple[Bundle, ...]) -> None:
        self.func, self._backend, self._bundles = function, backend, bundles

    def __call__(self, config: dict[str, Any], **parameters: Any) -> dict[str, Any] | None:
        function = BoundTrainable(self.func, parameters)
        check_trainable(function)
        placement.ensure_ray()
        if _idle_groups and not _idle_groups[0].is_reusable_for(self._bundles, self._backend):
            _idle_groups.pop().kill()
        group = _idle_groups.pop() if _idle_groups else _RankGroup(self.func, self._bundles, self._backend)
        try:
            return group.run(self._backend, function, config)
        finally:
            # The ranks belong to this process and its placement group, so they end when those do.
            if group.is_idle and self._backend.can_rejoin and ray.util.get_current_placement_group():
                _idle_groups.append(group)
            else:
                group.kill()


class _RankGroup:
    """Owns the ranks' actors, their reservations and their relay, and runs one trial at a time on them."""

    def __init__(self, code: Any, bundles: tuple[Bundle, ...], backend: Backend) -> None:
        self._layout, self._has_chief = (bundles, backend.has_chief, backend.shares_gpus), backend.has_chief
        self.is_idle = self._is_killed = False
        # Where resources_per_trial has replaced the bundles, the ranks take those.
        has_default_bundles = session.get_context().get_trial_resources().bundles[1:] in (bundles, ())
        self._reservations = [placement.reserve(bundle if has_default_bundles else None) for bundle in bundles]
        if self._has_chief:
            self._reservations.insert(0, placement.reserve_on_this_node())
        self._reservations[0].is_on_this_node = True
        self._setup = setup = hosting.SharedSetup(code, (Rank, {}), "train_fn")
        self._ranks = [
            hosting.start(Rank, setup, reservation, index) for index, reservation in enumerate(self._reservations)
        ]
        self._relay = _Relay.options(**placement.reserve_on_this_node().options()).remote()

    def is_reusable_for(self, bundles: tuple[Bundle, ...], backend: Backend) -> bool:
        is_same_layout = self._layout == (bundles, backend.has_chief, backend.shares_gpus)
        return is_same_layout and self._has_relay() and all(_outcome_of(rank.endpoint.remote()) for rank in self._ranks)

    def run(self, backend: Backend, function: BoundTrainable, config: dict[str, Any]) -> dict[str, Any] | None:
        self.is_idle = False
        attempt = session.current if isinstance(session.current, Attempt) else None
        saved = attempt.peek_checkpoint() if attempt else None
        path, context = saved.path if saved else None, session.get_context()
        seed, metrics = (attempt.seed, attempt.metrics) if attempt else (0, ())
        endpoints = self._endpoints()
        self._nodes = [endpoint.node for endpoint in endpoints]
        here = ray.get_runtime_context().get_node_id()
        if endpoints[0].node != here:
            raise TunerError('Rank 0 must be on the trial\'s node. Make the first bundle empty, or use "STRICT_PACK".')
        _from_relay(self._relay.begin.remote(path))
        payload = ray.put(pickled((function, config), "train_fn"))
        with backend.rendezvous(endpoints) as variables:
            calls, views = {}, backend.views(endpoints)
            for index, (rank, endpoint) in enumerate(zip(self._ranks, endpoints, strict=True)):
                rank_context = dataclasses.replace(
                    context,
                    _world_rank=index,
                    _world_size=backend.world_size(endpoints),
                    _local_rank=views[index].local_rank,
                )
                rank_config = RankConfig(
                    backend=backend,
                    variables=variables[index],
                    visible_gpus=views[index].visible,
                    context=rank_context,
                    seed=seed,
                    metrics=metrics,
                    checkpoint=path,
                    is_on_trial_node=endpoint.node == here,
                    relay=self._relay,
                )
                calls[rank.run.remote(rank_config, payload)] = index
            # With a chief, the others are servers that never return.
            returning = self._ranks[:1] if self._has_chief else self._ranks
            return self._supervise(calls, [rank.leave_group.remote() for rank in returning])

    def kill(self) -> None:
        if self._is_killed:
            return
        for reservation in self._reservations:
            reservation.release()
        ray.kill(self._relay)
        hosting.kill(self._ranks)
        self._is_killed = True

    def _endpoints(self) -> list[Endpoint]:
        try:
            return ray.get([rank.endpoint.remote() for rank in self._ranks])
        except hosting.DEATH_ERRORS as error:
            if is_out_of_memory(error):
                raise OutOfMemoryError("out of memory: Ray killed a rank as it started") from None
            if getattr(error, "actor_init_failed", False):
                raise
            raise NodeLostError("a rank, or its node, was lost before the training began") from None

    def _has_relay(self) -> bool:
        return _outcome_of(self._relay.is_alive.remote()) is not None

    def _supervise(self, calls: dict[Any, int], leave_calls: list[Any]) -> dict[str, Any] | None:
        """Forward rank 0's reports until the ranks have returned, and give its result. `calls` maps to rank numbers."""
        result, decided = None, 0
        report = self._relay.next_report.remote(decided)
        try:
            while calls and (not self._has_chief or 0 in calls.values()):
                [ready], _ = ray.wait([report, *calls])
                if ready == report:
                    _forward_report(_from_relay(report))
                    decided += 1
                    report = self._relay.next_report.remote(decided)
                    continue
                index, outcome = calls.pop(ready), _outcome_of(ready)
                if outcome is None or outcome.failure or (outcome.was_stopped and not self._has_relay()):
                    raise self._abort(index, ready, calls)
                if index == 0:
                    result = outcome.result
                    self._relay.on_rank_0_returned.remote()
        except Exception:
            raise  # after an error the ranks are killed, with no time to clean up
        except BaseException:  # a stop or a pause
            self._end_trial(leave_calls, report)
            raise
        self._end_trial(leave_calls, report)
        return result

    def _abort(self, index: int, call: Any, others: dict[Any, int]) -> TunerError:
        """Kill the ranks after rank `index` has failed or died, and give the error that names the cause."""
        ended: list[Any] = []
        if others and _outcome_of(call):
            ended, _ = ray.wait(list(others), num_returns=len(others), timeout=_ROOT_CAUSE_WAIT_S)
        calls, has_relay = {index: call, **{others[each]: each for each in ended}}, self._has_relay()
        self.kill()
        if not has_relay:
            return HelperLostError(_RELAY_LOST)
        if lost := [rank for rank, node in enumerate(self._nodes) if not _is_node_alive(node)]:
            return NodeLostError(f"the node of rank {lost[0]} was lost")
        return _root_cause(calls)

    def _end_trial(self, leave_calls: list[Any], report: Any) -> None:
        """Tell the ranks that the trial has ended. They can be reused if all leave the process group in time."""
        self._relay.end.remote()
        _, late = ray.wait([report, *leave_calls], num_returns=len(leave_calls) + 1, timeout=_CLEANUP_TIMEOUT_S)
        self.is_idle = not late and all(_outcome_of(call) is not None for call in leave_calls)


def _forward_report(report: RankReport) -> None:
    if isinstance(attempt := session.current, Attempt):
        if report.has_restored:
            attempt.get_checkpoint()  # tells the trial that its checkpoint was not ignored
        folder = report.checkpoint_folder
        attempt.report_from(report.call_site, report.metrics, Checkpoint.from_directory(folder) if folder else None)


def _from_relay(call: Any) -> Any:
    try:
        return ray.get(call)
    except hosting.DEATH_ERRORS:
        raise HelperLostError(_RELAY_LOST) from None


def _outcome_of(call: Any) -> RankOutcome | None:
    """None if the rank has died."""
    try:
        return ray.get(call)
    except ray.exceptions.RayError:
        return None


def _is_node_alive(node: str) -> bool:
    """Ray marks a node as dead only a while after its processes have gone, so run a task there."""
    if node == ray.get_runtime_context().get_node_id():
        return True
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    return bool(
        _outcome_of(ray.remote(lambda: True).options(num_cpus=0, max_retries=0, scheduling_strategy=there).remote())
    )


def _is_cut_off(call: Any, outcome: RankOutcome | None) -> bool:
    """In either direction: the trial's call to the rank, or the rank's to the relay."""
    if outcome is None:
        return isinstance(call.future().exception(), ray.exceptions.ActorUnavailableError)
    return bool(outcome.failure and outcome.failure.summary.startswith("ActorUnavailableError"))


def _root_cause(calls: dict[int, Any]) -> TunerError:
    """`calls` are those of the ranks that have ended."""
    outcomes = {rank: _outcome_of(call) for rank, call in calls.items()}
    if cut_off := [rank for rank, call in calls.items() if _is_cut_off(call, outcomes[rank])]:
        return HelperLostError(f"Ray's connection to rank {cut_off[0]} was cut")
    if dead := [rank for rank, each in outcomes.items() if each is None]:
        if killed := [rank for rank in dead if is_out_of_memory(calls[rank].future().exception())]:
            return OutOfMemoryError(f"out of memory: Ray killed rank {killed[0]}")
        return OutOfMemoryError(f"rank {dead[0]} died: it crashed, or was killed, perhaps for lack of memory")
    failures = {rank: each.failure for rank, each in outcomes.items() if each and each.failure}
    # A connection error usually follows from another rank's failure, so any other error comes first.
    first = min(failures, key=lambda rank: any(word in failures[rank].summary for word in ("onnection", "shut down")))
    details = "\n".join(f"On rank {rank}:\n{failure.details}" for rank, failure in failures.items())
    return TunerError(f"rank {first}: {failures[first].summary}\n{details}")
