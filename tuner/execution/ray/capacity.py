"""How many trials fit on some nodes, and why none does."""

from __future__ import annotations

from tuner.model.resources import Bundle, Resources, show_resources


def shortfall(resources: Resources, nodes: list[Bundle], who: str = "each trial") -> str:
    asked = resources.required_resources
    available = {name: sum(node.get(name, 0) for node in nodes) for name in asked}
    where = "this machine has" if len(nodes) == 1 else f"the cluster's {len(nodes)} nodes together have"
    message = f"{who} asks for {show_resources(asked)}, but {where} {show_resources(available)}"
    if all(available[name] >= amount for name, amount in asked.items()):
        is_strict = resources.strategy.startswith("STRICT")
        message += (
            f", and {resources.strategy} cannot place it"
            if is_strict
            else ", and no one node can hold its largest bundle"
        )
    if any(name not in ("CPU", "GPU", "memory") and not available[name] for name in asked):
        return f"{message}. Declare custom resources with ray.init(resources=...) or `ray start --resources`."
    return f"{message}. Ask for less, or use a larger machine or cluster."


def count_slots(resources: Resources, nodes: list[Bundle], at_most: int | None = None) -> int:
    """Counting trials of several bundles is slow on many nodes, so that ends at `at_most`."""
    wanted = [resources.required_resources] if resources.strategy == "STRICT_PACK" else resources.bundles
    bundles = [{name: n for name, n in bundle.items() if n} for bundle in wanted]
    bundles = sorted(filter(None, bundles), key=lambda bundle: -sum(bundle.values()))
    if not bundles:  # it asks for nothing, but processes are not free
        return max(int(sum(node.get("CPU", 0) for node in nodes)), 1)
    if len(bundles) == 1:
        return sum(_times_fitting(bundles[0], node) for node in nodes)
    free, count = [dict(node) for node in nodes], 0
    while count != at_most:
        open_nodes = list(free)
        for bundle in bundles:
            node = next((node for node in open_nodes if _times_fitting(bundle, node)), None)
            if node is None:
                return count
            if resources.strategy == "STRICT_SPREAD":
                open_nodes = [other for other in open_nodes if other is not node]
            node.update({name: node[name] - amount for name, amount in bundle.items()})
        count += 1
    return count


def _times_fitting(bundle: Bundle, node: Bundle) -> int:
    def times(name: str, amount: float) -> int:
        if name == "GPU" and amount < 1 and node.get(name, 0) >= 1:  # a fraction cannot span two devices
            return int(node[name]) * int(1 / amount + 1e-9)
        return int(node.get(name, 0) / amount + 1e-9)

    return min(times(name, amount) for name, amount in bundle.items())
