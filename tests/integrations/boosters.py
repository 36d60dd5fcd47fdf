"""XGBoost and LightGBM behind one interface, so that each test runs on both."""

from pathlib import Path

import numpy as np

_rng = np.random.default_rng(0)
X = _rng.normal(size=(300, 4))
Y = X[:, 0] * X[:, 1] + X[:, 2] + _rng.normal(size=300)
TRAIN, VALID = (X[:200], Y[:200]), (X[200:], Y[200:])


def rmse(predicted):
    return float(np.sqrt(np.mean((predicted - VALID[1]) ** 2)))


class XGBoost:
    metric, cv_metric, cv_column, own_model = "eval-rmse", "test-rmse-mean", "test-rmse-mean", "xgb_model"

    def __init__(self):
        import xgboost

        from tuner.integrations.xgboost import TuneReportCheckpointCallback

        self.lib, self.Callback = xgboost, TuneReportCheckpointCallback

    def params(self, rate, **more):
        return {"eta": rate, "max_depth": 3, "nthread": 1, **more}

    def after_round(self, function):
        class Hook(self.lib.callback.TrainingCallback):
            def after_iteration(self, model, epoch, evals_log):
                function(epoch + 1)

        return Hook()

    def train(self, callbacks, rounds=20, rate=0.3, patience=None, params=None, data=TRAIN, **more):
        log, valid = {}, self.lib.DMatrix(*VALID)
        model = self.lib.train(
            self.params(rate, **params or {}), self.lib.DMatrix(*data), rounds, callbacks=callbacks, evals_result=log,
            early_stopping_rounds=patience, verbose_eval=False, **{"evals": [(valid, "eval")], **more},
        )  # fmt: skip
        return model, log["eval"]["rmse"]

    def cv(self, callbacks, rounds, patience):
        data = self.lib.DMatrix(X, Y)
        return self.lib.cv(self.params(0.3), data, rounds, early_stopping_rounds=patience, callbacks=callbacks)

    def fit(self, callbacks, rounds=20, patience=None, has_eval_set=True):
        from sklearn.base import clone

        model = self.lib.XGBRegressor(
            n_estimators=rounds, max_depth=3, n_jobs=1, early_stopping_rounds=patience, callbacks=callbacks
        )
        return clone(model).fit(*TRAIN, eval_set=[VALID] if has_eval_set else None, verbose=False)

    def predict(self, model):
        return model.predict(self.lib.DMatrix(VALID[0]))

    def score_of(self, checkpoint):
        model = self.lib.XGBRegressor()
        model.load_model(Path(checkpoint.path, "model.ubj"))
        return rmse(model.predict(VALID[0]))

    def count_rounds(self, monkeypatch, counted):
        update = self.lib.Booster.update
        monkeypatch.setattr(self.lib.Booster, "update", lambda *a, **k: counted.append(1) or update(*a, **k))


class LightGBM(XGBoost):
    metric, cv_metric, cv_column, own_model = "eval-rmse", "valid-rmse-mean", "valid rmse-mean", "init_model"

    def __init__(self):
        import lightgbm

        from tuner.integrations.lightgbm import TuneReportCheckpointCallback

        self.lib, self.Callback = lightgbm, TuneReportCheckpointCallback

    def params(self, rate, **more):
        return {"learning_rate": rate, "num_leaves": 6, "num_threads": 1, "metric": "rmse", "verbose": -1, **more}

    def after_round(self, function):
        return lambda env: function(env.iteration - env.begin_iteration + 1)

    def train(self, callbacks, rounds=20, rate=0.3, patience=None, params=None, data=TRAIN, **more):
        log, params = {}, self.params(rate, early_stopping_round=patience, **params or {})
        train_set = self.lib.Dataset(data[0].copy(), data[1]) if isinstance(data, tuple) else data
        model = self.lib.train(
            params, train_set, rounds, [self.lib.Dataset(*VALID)], ["eval"],
            callbacks=[*callbacks, self.lib.record_evaluation(log)], **more,
        )  # fmt: skip
        return model, log["eval"]["rmse"]

    def cv(self, callbacks, rounds, patience):
        params = self.params(0.3, early_stopping_round=patience)
        return self.lib.cv(params, self.lib.Dataset(X, Y), rounds, nfold=3, stratified=False, callbacks=callbacks)

    def fit(self, callbacks, rounds=20, patience=None, has_eval_set=True):
        model = self.lib.LGBMRegressor(n_estimators=rounds, early_stopping_round=patience, **self.params(0.3))
        evaluation = {"eval_X": VALID[0], "eval_y": VALID[1]} if has_eval_set else {}
        return model.fit(*TRAIN, **evaluation, callbacks=callbacks)

    def predict(self, model):
        return model.predict(VALID[0])

    def score_of(self, checkpoint):
        return rmse(self.lib.Booster(model_file=Path(checkpoint.path, "model.txt")).predict(VALID[0]))
