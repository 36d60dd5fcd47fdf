"""Population Based Training (PBT).

Jaderberg et al. (2017), "Population Based Training of Neural Networks".
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.random import Generator

from tuner.common.validators import checked, real
from tuner.common.values import is_number, same
from tuner.errors import InputError, KeyPath, brief
from tuner.schedulers.mutations import Config, as_domains, domains_in, leaves, parent_of, with_missing_keys
from tuner.schedulers.population import PopulationScheduler
from tuner.space.constructors import ordinal, sample_from
from tuner.space.domains import Choice, Computed, Continuous, Domain, Searchable, Stepped


class PopulationBasedTraining(PopulationScheduler):
    """After each round, the worst trials copy the checkpoint and config of the best, and perturb the config.

    A round lasts `perturbation_interval`, as measured by `time_attr`. The worst and the best are each a
    `quantile_fraction` of the population. With `synch`, every trial finishes a round before any starts the next.

    `hyperparam_mutations` mirrors the config, with a domain, a list or a function for each key to change. A value is
    drawn again with `resample_probability`. Otherwise a number is multiplied by one of `perturbation_factors`, and an
    item of a list moves to its neighbour. `custom_explore_fn` may then change the config further.

    `log_config` and `require_attrs` are accepted as in Ray Tune, and have no effect.
    """

    def __init__(
        self,
        time_attr: str = "training_iteration",
        metric: str | None = None,
        mode: str | None = None,
        perturbation_interval: float = 5,
        burn_in_period: float = 0,
        hyperparam_mutations: Mapping[str, Any] | None = None,
        quantile_fraction: float = 0.25,
        resample_probability: float = 0.25,
        perturbation_factors: Sequence[float] = (1.2, 0.8),
        custom_explore_fn: Callable[[Config], Config] | None = None,
        log_config: bool = True,
        require_attrs: bool = True,
        synch: bool = False,
    ) -> None:
        super().__init__(
            time_attr, metric, mode, perturbation_interval, burn_in_period, quantile_fraction, custom_explore_fn, synch
        )
        self._mutations = as_domains(hyperparam_mutations or {}, ("hyperparam_mutations",), _to_domain)
        self.resample_probability = checked("resample_probability", real(0, 1), resample_probability)
        if not isinstance(perturbation_factors, Sequence) or not perturbation_factors:
            raise InputError(f"must be like (1.2, 0.8), got {brief(perturbation_factors)}.", ("perturbation_factors",))
        self.perturbation_factors = [
            checked("perturbation_factors", real(1e-9), factor) for factor in perturbation_factors
        ]

    def extend_space(self, config: Config) -> Config:
        if not self._mutations and self.custom_explore_fn is None:
            self._mutations = domains_in(config)
            if not self._mutations:
                raise InputError("PBT has nothing to change. Give hyperparam_mutations, or put domains in config.")
        return with_missing_keys(config, self._mutations)

    def _explore(self, config: Config, round_: int, rng: Generator) -> Config:
        for path, domain in leaves(self._mutations):
            if (parent := parent_of(config, path)) is None:
                continue
            if rng.random() < self.resample_probability:
                parent[path[-1]] = domain  # a domain left in the config is sampled afterwards
            else:
                parent[path[-1]] = self._perturbed(parent[path[-1]], domain, path, rng)
        return config

    def _perturbed(self, value: Any, domain: Domain, path: KeyPath, rng: Generator) -> Any:
        if isinstance(domain, Choice):
            index = next((i for i, option in enumerate(domain.options) if _matches(option, value)), None)
            if index is None:
                return domain
            if not domain.ordered and not all(map(is_number, domain.options)):
                return domain.options[index]  # it has no neighbours, so only resampling changes it
            options = domain.options if domain.ordered else sorted(domain.options)
            index = index if domain.ordered else options.index(value)
            return options[min(max(index + (1 if rng.random() < 0.5 else -1), 0), len(options) - 1)]
        if not is_number(value):
            return domain
        if isinstance(domain, Computed):  # a function has no bounds, but the key's domain in the space may
            domain = next((each.domain for each in self.space.dimensions if each.path == path), domain)
        target = value * self.perturbation_factors[rng.integers(len(self.perturbation_factors))]
        return _nearest_in_domain(target, value, domain)


def _nearest_in_domain(target: float, value: float, domain: Domain) -> Any:
    """The domain's value nearest to `target`, or the next one if rounding would give `value` again."""
    direction = (target > value) - (target < value)
    if isinstance(domain, Stepped):
        nearest, current = (round(number / domain.q) - domain.first for number in (target, value))
        index = nearest + direction if nearest == current else nearest
        return domain.value_at(min(max(index, 0), domain.size - 1))
    if isinstance(domain, Continuous):
        return min(max(float(target), domain.lower), domain.upper)
    if isinstance(domain, Searchable) and not isinstance(domain, Choice):
        return domain.from_unit(domain.to_unit(target))
    if isinstance(value, int):
        return round(target) if round(target) != value else (value + direction or value)
    return target


def _matches(option: Any, value: Any) -> bool:
    return option == value if is_number(option) and is_number(value) else same(option, value)


def _to_domain(mutation: Any, path: KeyPath) -> Domain:
    if isinstance(mutation, Searchable | Computed):
        return mutation
    if isinstance(mutation, list | tuple | range) and mutation:
        return ordinal(mutation)
    if callable(mutation):
        return sample_from(mutation)
    raise InputError(
        f"must be a domain, a list of options, a function or a dict of these, got {brief(mutation)}.", path
    )
