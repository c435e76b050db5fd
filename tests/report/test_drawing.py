import random
import warnings

import matplotlib as mpl
import numpy as np

from kiteray.report.leader_plots import feature_map
from kiteray.results.diagnostics import Diagnostics


def test_a_plot_leaves_the_callers_settings_and_random_state():
    def state():
        return mpl.rcParams.copy(), list(warnings.filters), random.getstate(), np.random.get_state()[1].tolist()

    points = np.random.default_rng(0).normal(size=(32, 3)).tolist()
    diagnostics = Diagnostics(points=points, labels=[0, 1] * 16, hardest=[0], ks=[0.2, 0.4])
    first = feature_map(diagnostics, ["a", "b"])  # its imports add warning filters of their own
    with mpl.rc_context({"font.size": 21}):
        before = state()
        assert feature_map(diagnostics, ["a", "b"]) == first
        assert state() == before
