import numpy as np

from tests.support import build, play


def test_the_rule_pays_and_changes_and_no_step_bootstraps():
    short = ["create_drifting_environment.steps_per_rule = 40", "Runner.seed = 0"]
    runner = build(*short, files=["configs/redo/drifting.gin"])
    env, rules = runner.training.env.env, []
    for _ in range(2):
        rules.append(env.rule)
        steps = play(runner, 40)
        right = [np.argmax((s.observation["vector"] - 0.5) @ rules[-1]) == s.action for s in steps]
        assert [step.reward for step in steps] == right
        assert 0 < sum(right) < 40
        assert all(step.terminated for step in steps)
    assert not np.array_equal(*rules)
