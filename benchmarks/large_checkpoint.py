"""One trial saves a 1 GB checkpoint while another reports as fast as it can."""

import os
import time

import tuner


class UntilSaved(tuner.Stopper):
    is_saved = False

    def __call__(self, trial_id, result):
        self.is_saved |= "ended" in result
        return self.is_saved


def describe(**settings):
    def save_or_tick(config):
        while config["role"] == "tick":
            tuner.report(loss=0)
        blob = os.urandom(2**20) * 1024
        time.sleep(2)  # the other is under way by then
        began = time.time()
        tuner.report({"loss": 0}, checkpoint=blob)
        tuner.report(loss=0, began=began, ended=time.time())

    config = {"role": tuner.grid_search(["tick", "save"])}
    analysis = tuner.run(save_or_tick, config=config, stop=UntilSaved(), search_alg="random", verbose=0, **settings)
    ticks, saves = analysis.trial_dataframes.values()
    began, ended = saves.iloc[-1][["began", "ended"]]
    gaps = ticks["timestamp"].diff()[ticks["timestamp"].between(began, ended)]
    return (
        f"A 1 GB checkpoint took {ended - began:.1f} s. Meanwhile another trial reported {len(gaps):,} times, "
        f"and waited {1000 * gaps.max():.0f} ms at the longest"
    )
