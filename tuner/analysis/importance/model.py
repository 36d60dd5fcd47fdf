"""A Gaussian process over (config, rung), in which each parameter's effect has a size of its own at each rung.

The kernel is a sum of main effects plus their product, which holds the interactions: Durrande, Ginsbourger, Roustant
and Carraro (2013), "ANOVA kernels and RKHS of zero mean functions for model-based sensitivity analysis".
Low rungs have many trials and show the shape of an effect; high rungs have few, and show how much of it remains.
That the high rungs hold only good trials does not bias the likelihood, since the results that selected them are in it.
The priors are empirical: developed against benchmarks/importance.py.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.special import expit

from tuner.search.surrogates.cube import Array

_MEAN_VARIANCE = 10  # of each rung's own mean
_LEAST_NOISE = 1e-4  # of a rung's variance. If the fitted scale could lower it, exact data would drive that to 0
_MOMENTUM = 0.9  # an effect that grew or shrank from one rung to the next tends to go on so
# The steps in size have Student's t as their prior: most effects keep their size, and a few vanish or appear.
_STAGES = [((0.2, 1.5), 45), ((0.05, 0.5), 25)]  # its scale and degrees of freedom, and a cap on evaluations
# Normal priors (mean, sd), on the logarithm of a variance or the logit of a fraction. One for each input:
_OWN_PRIORS = {
    "size": (-3, 2.5),
    "decay": (-1, 1.5),  # from one degree to the next
    "bend": (0, 1.5),  # of all degrees above the first
    "jumps": (-7, 3),
    "interaction": (0, 2),
    "drift": (-3.5, 2.5),  # how much the effect's shape changes from one rung to the next
}
_SHARED_PRIORS = {"product": (-2.5, 2), "noise": (-4, 3), "steady": (-4, 3), "seed": (-5, 3), "wild": (-1, 3)}
_RUNG_PRIORS = {"scale_steps": (0, 1.5), "noise_steps": (0, 0.6)}  # from one rung to the next


class Observations(NamedTuple):
    """One entry for each result."""

    config: Array  # a row of the features
    rung: Array
    value: Array  # centred at each rung, in units of the lowest rung's standard deviation
    is_wild: Array


class _Effect(NamedTuple):
    """The prior of one input's effect."""

    spectrum: Array  # the variance of each feature's weight
    across_rungs: Array  # the covariance of those weights between rungs
    interaction: float


class RungProcess:
    """`features` has a matrix for each input, with a row for each config, and `degrees` the degree of each column."""

    def __init__(self, features: Sequence[Array], degrees: Sequence[Array], seen: Observations) -> None:
        self._features, self._degrees, self._seen = [each[seen.config] for each in features], degrees, seen
        inputs, rungs = len(features), int(seen.rung.max()) + 1
        self._at_rung = np.eye(rungs)[seen.rung]
        self._rung_gaps = np.abs(np.subtract.outer(np.arange(rungs), np.arange(rungs)))
        self._same_config = seen.config[:, None] == seen.config
        self._means = _MEAN_VARIANCE * self._at_rung @ self._at_rung.T
        self._parts = np.empty((inputs, 3, *self._means.shape))  # reused by every evaluation
        self._floor = (
            _LEAST_NOISE * np.clip([seen.value[seen.rung == r].var() for r in range(rungs)], 1e-3, 1)[seen.rung]
        )
        priors = {name: np.tile(prior, (inputs, 1)) for name, prior in _OWN_PRIORS.items()}
        priors |= {name: np.array([prior]) for name, prior in _SHARED_PRIORS.items()}
        priors |= {name: np.tile(prior, (rungs - 1, 1)) for name, prior in _RUNG_PRIORS.items()}
        self._prior_mean, self._prior_sd = np.concatenate(list(priors.values())).T
        ends = np.cumsum([*map(len, priors.values()), inputs * (rungs - 1)])
        self._slots = dict(zip([*priors, "size_steps"], map(slice, [0, *ends], ends), strict=False))
        # The sizes' steps are fitted as innovations, which this turns into each rung's change since the lowest.
        lag = np.subtract.outer(np.arange(rungs), np.arange(1, rungs))
        self._from_steps = np.where(lag >= 0, (1 - _MOMENTUM ** (lag + 1.0)) / (1 - _MOMENTUM), 0)
        self._summed = (lag >= 0).astype(float)
        self._fit(np.append(self._prior_mean, np.zeros(inputs * (rungs - 1))))

    def _fit(self, start: Array) -> None:
        """A sharp prior from the start would hold the steps at 0, so it only follows a wide one."""
        vector, bounds = start, [(-16, 9)] * len(start)
        for prior, evaluations in _STAGES if self._rung_gaps.any() else _STAGES[:1]:
            options = {"maxfun": evaluations, "maxiter": evaluations, "ftol": 1e-5, "maxcor": 30}
            vector = minimize(self._loss, vector, prior, "L-BFGS-B", jac=True, bounds=bounds, options=options).x
        self._loss(vector, *prior)  # which leaves the fit in place

    def errors(self) -> Array:
        """Of the prediction of each result from the results of all other configs."""
        errors = np.empty(len(self._weights))
        for config in np.unique(self._seen.config):
            own = np.flatnonzero(self._seen.config == config)
            errors[own] = np.linalg.solve(self._inverse[np.ix_(own, own)], self._weights[own])
        return errors

    def changes(self, features: Sequence[Array], swaps: Sequence[dict[int, Array]]) -> Iterator[Array]:
        """How the prediction at the top rung changes, for each swap of some inputs' features for others."""
        weights, kernels = self._weights * self._scales, list(map(self._cross, range(len(features)), features))
        factors = [1 + effect.interaction * kernel for effect, kernel in zip(self._effects, kernels, strict=True)]
        product = np.prod(factors, axis=0)
        for swap in swaps:
            main, changed = 0.0, product
            for index, others in swap.items():
                kernel = self._cross(index, others)
                main += kernel @ weights - kernels[index] @ weights
                changed = changed / factors[index] * (1 + self._effects[index].interaction * kernel)
            yield main + self._product_variance * (changed @ weights - product @ weights)

    def _cross(self, index: int, features: Array) -> Array:
        effect = self._effects[index]
        known = self._features[index] * effect.across_rungs[-1, self._seen.rung, None]
        return (features * effect.spectrum) @ known.T

    def _effects_of(self, named: dict[str, Array]) -> Iterator[_Effect]:
        steps = named["size_steps"].reshape(len(self._features), -1)
        sizes = np.exp((named["size"][:, None] + steps @ self._from_steps.T) / 2)
        for index, degrees in enumerate(self._degrees):
            spectrum = expit(named["decay"][index]) ** (degrees - 1) * np.exp(named["bend"][index] * (degrees > 1))
            spectrum[degrees == 0] = np.exp(named["jumps"][index])
            across_rungs = np.outer(sizes[index], sizes[index]) * expit(-named["drift"][index]) ** self._rung_gaps
            yield _Effect(spectrum / spectrum.sum(), across_rungs, np.exp(named["interaction"][index]))

    def _loss(self, vector: Array, step_scale: float, freedom: float) -> tuple[float, Array]:
        """The negative log posterior, and its gradient."""
        named, seen, at_rung = {name: vector[slot] for name, slot in self._slots.items()}, self._seen, self._at_rung
        effects = list(self._effects_of(named))
        product_variance, steady, seed, wild = (np.exp(named[n][0]) for n in ("product", "steady", "seed", "wild"))
        scales = np.exp(self._from_steps @ named["scale_steps"] / 2)[seen.rung]
        noise = np.exp(named["noise"] + self._summed @ named["noise_steps"])[seen.rung]
        unscaled = (steady + self._floor) / scales**2  # the noise that does not shrink or grow with the effects

        covariance, product = self._means + seed * self._same_config, np.ones_like(self._means)
        for features, effect, (shape, size, factor) in zip(self._features, effects, self._parts, strict=True):
            np.matmul(features * effect.spectrum, features.T, out=shape)
            np.matmul(at_rung @ effect.across_rungs, at_rung.T, out=size)
            np.multiply(shape, size, out=factor)
            covariance += factor
            factor *= effect.interaction
            factor += 1
            product *= factor
        covariance += product_variance * (product - 1)
        covariance.flat[:: len(noise) + 1] += noise + unscaled + wild * seen.is_wild
        cholesky, failed = lapack.dpotrf(covariance, lower=True, clean=True)
        if failed or not np.isfinite(cholesky.diagonal()).all():
            return 1e10, np.zeros_like(vector)
        lower = lapack.dpotri(cholesky, lower=True)[0]
        inverse = lower + lower.T
        inverse.flat[:: len(noise) + 1] /= 2
        values = seen.value / scales
        weights = inverse @ values
        loss = values @ weights / 2 + np.log(cholesky.diagonal() * scales).sum()
        self._effects, self._product_variance, self._scales = effects, product_variance, scales
        self._weights, self._inverse = weights / scales, inverse / np.outer(scales, scales)

        gradient = np.zeros_like(vector)
        of = {name: gradient[slot] for name, slot in self._slots.items()}  # views
        slope = (inverse - np.outer(weights, weights)) / 2  # of the loss, in each entry of the covariance
        through_product = product_variance * slope * product
        of["product"][:] = through_product.sum() - product_variance * slope.sum()
        of["seed"][:], of["wild"][:] = seed * slope[self._same_config].sum(), wild * slope.diagonal() @ seen.is_wild
        of["noise"][:], of["steady"][:] = slope.diagonal() @ noise, steady * slope.diagonal() @ scales**-2
        of["noise_steps"][:] = (slope.diagonal() * noise) @ at_rung @ self._summed
        of["scale_steps"][:] = ((1 - values * weights) / 2 - slope.diagonal() * unscaled) @ at_rung @ self._from_steps
        for index, (effect, (shape, size, factor)) in enumerate(zip(effects, self._parts, strict=True)):
            features, degrees, spectrum = self._features[index], self._degrees[index], effect.spectrum
            in_kernel = np.divide(through_product, factor, out=factor)
            of["interaction"][index] = through_product.sum() - in_kernel.sum()
            in_kernel *= effect.interaction
            in_kernel += slope
            shape *= in_kernel
            size *= in_kernel
            by_rungs = at_rung.T @ shape @ at_rung * effect.across_rungs
            of["size"][index] = by_rungs.sum()
            of["size_steps"].reshape(len(effects), -1)[index] = by_rungs.sum(axis=0) @ self._from_steps
            of["drift"][index] = -expit(named["drift"][index]) * np.vdot(by_rungs, self._rung_gaps)
            by_feature = ((size @ features) * features).sum(axis=0) * spectrum
            by_feature -= spectrum * by_feature.sum()  # since the spectrum sums to 1
            of["decay"][index] = expit(-named["decay"][index]) * by_feature @ np.maximum(degrees - 1, 0)
            of["bend"][index], of["jumps"][index] = by_feature @ (degrees > 1), by_feature @ (degrees == 0)

        z, steps = (vector[: len(self._prior_mean)] - self._prior_mean) / self._prior_sd, named["size_steps"]
        width = freedom * step_scale**2
        loss += z @ z / 2 + (freedom + 1) / 2 * np.log1p(steps**2 / width).sum()
        return float(loss), gradient + np.append(z / self._prior_sd, (freedom + 1) * steps / (width + steps**2))
