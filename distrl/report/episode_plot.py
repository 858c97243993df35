"""Figures of one episode: its states and actions, and its paths."""

from contextlib import closing
from pathlib import Path

import numpy as np

from distrl.acting.env_factory import EnvFactory
from distrl.core.snapshot import Snapshot
from distrl.report.figures import figure_at
from distrl.report.palette import ACTION, OBSERVATION, REWARD
from distrl.report.tracing import Trace, TracingEvaluator

_PATHS_SCALE = 2.0


def play(snapshot: Snapshot, factory: EnvFactory, seed: int, max_episode_steps: int) -> tuple[Trace, str]:
    """An episode, and a title that says how it went."""
    with closing(TracingEvaluator(factory, 1, 0, max_episode_steps)) as evaluator:
        evaluator.begin(snapshot, 1, seed)
        scores = evaluator.advance()
    assert scores
    figures = [f"{scores['length_mean']:.0f} steps", f"return {scores['return_mean']:.4g}"]
    figures += [f"{name} {value:.3g}" for name, value in scores["metrics"].items()]
    return evaluator.tap.trace, f"{factory.name}, seed {seed}:  {',  '.join(figures[:6])}"


def plot_episode(trace: Trace, title: str, path: Path) -> None:
    """Observations on the left, and on the right the actions and the reward."""
    left = [(name, values, OBSERVATION) for name, values in trace.observation_series().items()]
    right = [(name, values, ACTION) for name, values in trace.action_series().items()]
    columns = [column for column in (left, [*right, ("reward", np.array(trace.rewards), REWARD)]) if column]
    with figure_at(path, 11, 0.9 + 1.25 * max(map(len, columns))) as figure:
        figure.suptitle(title)
        for column, place in zip(columns, figure.add_gridspec(1, len(columns)), strict=False):  # type: ignore[call-overload]
            panels = place.subgridspec(len(column), 1).subplots(sharex=True, squeeze=False)[:, 0]
            for (name, values, colour), panel in zip(column, panels, strict=True):
                if colour == OBSERVATION:
                    panel.plot(values, color=colour, linewidth=1.2)
                else:  # Each holds for its whole step.
                    panel.stairs(values, baseline=None, color=colour, linewidth=1.2)
                panel.set_title(name, color=colour)
            panels[-1].set_xlabel("step")


def plot_paths(trace: Trace, title: str, path: Path) -> bool:
    """False if the task draws no paths."""
    picture = trace.paths(_PATHS_SCALE)
    if picture is None:
        return False
    height, width = np.array(picture.shape[:2]) / 160
    with figure_at(path, width, height + 0.3) as figure:
        figure.suptitle(title)
        panel = figure.subplots()
        panel.imshow(picture)
        panel.set_axis_off()
    return True
