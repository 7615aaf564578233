"""The probes, from the simplest up. Each is a table of moves, and what a right agent learns there.

Soft agents, such as Munchausen and mellowmax, have values of their own wherever there is a choice.
So values are pinned in tasks with one action, and choices are judged by behaviour.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

END = -1  # The episode terminates, and shows the same state once more.
BLANK = -1  # A state that looks like this shows zeros.

# With this discount, a wrong bootstrap cannot spoil a probe of the reward. It is not 0, since an
# agent may divide by it.
_MYOPIC = {"gamma": 0.01}

Need = Literal[
    "a Box", "masks", "memory", "quantiles", "a temperature", "advantages", "an entropy bonus"
]


class Move(NamedTuple):
    """A move says what an action pays, and where it leads. From a list, one item is drawn."""

    reward: float | list[float]
    to: int | list[int] = END
    truncates: bool | list[bool] = False


class Expectation(NamedTuple):
    """A right agent learns this number in this state.

    A 'value' is that of the agent's own action. A 'mean' is the same, unless the agent has
    quantiles: it may weigh those by risk, so their mean is taken. A 'quantile' is the return's at
    the tau `of`. A 'share' says how often the agent takes the action `of`, or where dimension `of`
    of its action lies between the bounds.
    """

    measure: Literal["value", "mean", "quantile", "share"]
    state: int
    expected: float
    tolerance: float
    hint: str
    of: float = 0

    @property
    def quantity(self) -> str:
        names = {"quantile": f"the {self.of} quantile", "share": "the action"}
        return names.get(self.measure, f"the {self.measure}")


class Probe(NamedTuple):
    states: Sequence[Sequence[Move]]  # Each state has one move for each action.
    expectations: Sequence[Expectation]
    starts: Sequence[int] = (0,)  # An episode begins in one of these states.
    looks_like: Mapping[int, int] = {}  # These states show another state's observation.
    masks: Mapping[int, Sequence[int]] = {}  # These states have an action mask.
    settings: Mapping[str, Any] = {}  # The agent gets these. Unless they say so, gamma is 0.9.
    length: float = 1  # This multiplies the training steps.
    needs: Need | None = None
    without_values: "Probe | None" = None  # This takes its place if the agent shows only behaviour.


def _values(values: Mapping[int, float], hint: str, tolerance: float = 0.1) -> list[Expectation]:
    return [Expectation("value", state, value, tolerance, hint) for state, value in values.items()]


def _choices(best: Mapping[int, int], hint: str) -> list[Expectation]:
    hint = f"that is how often it takes the better action. {hint}"
    return [Expectation("share", state, 1, 0.35, hint, action) for state, action in best.items()]


def _tails(state: int, size: float, tolerance: float, hint: str) -> list[Expectation]:
    return [
        Expectation("quantile", state, value, tolerance, f"that is the {tau} quantile. {hint}", tau)
        for tau, value in ((0.1, -size), (0.9, size))
    ]


def _pays_for(action: int, size: float = 1, noise: float = 0) -> list[Move]:
    means = [size if each == action else -size for each in range(2)]
    return [Move([mean - noise, mean + noise] if noise else mean) for mean in means]


_BEST_ACTIONS = dict(enumerate([0, 1, 1, 0, 1, 0]))
_NOT_THE_BEST = (
    "the target does not bootstrap from the best action of the next observation, or the advantage "
    "leaves out later rewards"
)

PROBES = {
    "constant": Probe(
        [[Move(1)]],
        _values({0: 1}, "the loss or the reward has a wrong sign or scale, or no gradient arrives"),
        settings=_MYOPIC,
        length=0.5,
    ),
    "observation": Probe(
        [[Move(1)], [Move(-1)]],
        _values(
            {0: 1, 1: -1},
            "the network ignores its input, or samples mix by a wrong axis or a broadcast",
        ),
        starts=(0, 1),
        settings=_MYOPIC,
        length=0.5,
    ),
    "action": Probe(
        [_pays_for(1)],
        _choices(
            {0: 1},
            "The policy's loss has a wrong sign, the loss trains another action than the one "
            "taken, or acting picks the worst",
        ),
        settings=_MYOPIC,
        length=0.5,
    ),
    "observation_and_action": Probe(
        [_pays_for(action) for action in _BEST_ACTIONS.values()],
        _choices(
            _BEST_ACTIONS,
            "Actions or advantages meet the wrong observations, or no gradient reaches the policy",
        ),
        starts=tuple(_BEST_ACTIONS),
        settings=_MYOPIC,
    ),
    # A policy gradient that gives each step the batch's mean advantage is unbiased, but 16 times as
    # noisy at this batch size. It would solve an easier task.
    "advantage": Probe(
        [_pays_for(state % 2, 0.4, noise=1) for state in range(24)],
        _choices(
            {state: state % 2 for state in range(24)},
            "Each step gets other steps' advantages too, as when [batch, 1] meets [batch]",
        ),
        starts=range(24),
        settings={**_MYOPIC, "rollout_steps": 256, "minibatch_size": 256},
        length=2,
        needs="advantages",
    ),
    # Bootstrapping here gives 1 / (1 - gamma). The second state is there because the replay shows
    # zeros after a termination, so those need a value too.
    "termination": Probe(
        [[Move(1)], [Move(1)]],
        _values({0: 1}, "the target bootstraps after a termination"),
        starts=(0, 1),
        looks_like={1: BLANK},
        settings={"gamma": 0.5},
        # An agent that sees no end prefers 1 at every step to 0.8 at every step.
        without_values=Probe(
            [[Move(1), Move(0.8, 1)], [Move(0.8), Move(0.8)]],
            _choices({0: 1}, "The target bootstraps after a termination, or never bootstraps"),
        ),
    ),
    # There are two paths, so that a target which mixes the batch's next values fails.
    "discount": Probe(
        [[Move(0, 1)], [Move(0, 2)], [Move(1)], [Move(0, 4)], [Move(-1)]],
        _values(
            {0: 0.25, 1: 0.5, 2: 1, 3: -0.5, 4: -1},
            "the discount is wrong, the target reads the wrong observation, or the target network "
            "never moves",
        ),
        starts=(0, 3),
        settings={"gamma": 0.5},
    ),
    # The episode after a time limit is worth 0 on average, so a return that runs on fails too.
    # Some episodes go on, since a recurrent agent has a value only for a history that it has met.
    "time_limit": Probe(
        [[Move(0, 1, truncates=[True, True, False])], [Move(1)], [Move(-1)]],
        _values(
            {0: 0.9},
            "a time limit counts as a termination, or the target reads the next episode",
            tolerance=0.2,
        ),
        starts=(0, 1, 2),
    ),
    "n_step": Probe(
        [[Move(0, 1)], [Move(1, 2)], [Move(0, 3)], [Move(1)]],
        _values(
            {0: 0.625, 1: 1.25, 2: 0.5, 3: 1},
            "a return of n steps is discounted by gamma where batch.discount has gamma^n, or it "
            "runs on into the next episode",
        ),
        settings={"gamma": 0.5, "update_horizon": 3},
    ),
    # The second action is worth 0.9 by the best next action, and 0 by the average one.
    "best_action": Probe(
        [[Move(0.15), Move(0, 1)], _pays_for(0)],
        [
            *_values({0: 0.9}, _NOT_THE_BEST, tolerance=0.6),
            *_choices({0: 1}, _NOT_THE_BEST.capitalize()),
        ],
        starts=(0, 1),
        length=1.5,
    ),
    # The reward is symmetric, so that the Huber loss and priorities leave its mean alone. The
    # quantile Huber loss draws the tails inwards, and does so again at each bootstrap.
    "noisy_reward": Probe(
        [[Move(0, 1)], [Move([-1, 0, 1])]],
        [
            Expectation("mean", 1, 0, 0.2, "the loss weighs high and low targets unequally"),
            *_tails(1, 1, 0.6, "The taus do not match the quantiles, or the targets are averaged"),
            *_tails(0, 0.9, 0.75, "The target takes the next state's mean, not its distribution"),
        ],
    ),
    # Each quantile of the second action's reward is the higher, so any attitude to risk prefers it.
    # Only the likeliest reward is higher for the first.
    "noisy_choice": Probe(
        [[Move([-2, -1.6, -1.2, 0.8, 0.8, 0.8]), Move([0, 0, 0, 1.2, 1.6, 2])]],
        _choices({0: 1}, "An action's value is not the mean of its distribution"),
        settings=_MYOPIC,
        length=0.5,
        needs="quantiles",
    ),
    # A gradient through the target shrinks both values to 1 / (1 + gamma^2).
    "random_next_state": Probe(
        [[Move(0, [1, 2])], [Move(1)], [Move(-1)]],
        [
            *_values({1: 1, 2: -1}, "the gradient flows through the target", tolerance=0.2),
            Expectation("mean", 0, 0, 0.2, "the target favours one of the next states"),
        ],
    ),
    # The action changes nothing, so the policy becomes uniform on [-1, 1], of entropy log 2.
    "soft_value": Probe(
        [[Move(0, 1)], [Move(0)]],
        _values(
            {0: 0.9 * math.log(2)},
            "the target lacks the entropy bonus, or the entropy has a wrong sign in the target or "
            "in the actor's loss",
        ),
        settings={"temperature": 1.0, "learn_temperature": False},
        needs="a temperature",
    ),
    "entropy": Probe(
        [[Move(0), Move(0)]],
        [
            Expectation(
                "share",
                0,
                0.5,
                0.25,
                "that is how often it draws one of two equal actions. The entropy bonus has a "
                "wrong sign",
            )
        ],
        settings={"entropy_coefficient": 1.0, "sample_in_evaluation": True},
        needs="an entropy bonus",
    ),
    # UnevenBox has the rewards of this one.
    "box": Probe(
        [[Move(0)]],
        [
            Expectation(
                "share",
                0,
                share,
                0.12,
                "that is where the action lies between its bounds. Actions are scaled, squashed or "
                "clipped wrongly, or their dimensions mix",
                dimension,
            )
            for dimension, share in enumerate([0.75, 0.2])
        ],
        settings=_MYOPIC,
        length=2,
        needs="a Box",
    ),
    # States 1 and 2 look alike, and the action that pays in 2 is illegal in 1.
    "mask": Probe(
        [[Move(0.3), Move(0, 1)], _pays_for(0), _pays_for(0)],
        _choices({0: 0}, "The target bootstraps from an illegal action: use losses.only_legal"),
        starts=(0, 1, 2),
        looks_like={2: 1},
        masks={1: (0, 1)},
        needs="masks",
    ),
    # The first observation tells which action pays two steps later.
    "memory": Probe(
        [*([Move(0, state + 2)] * 2 for state in range(4)), _pays_for(0), _pays_for(1)],
        _choices({4: 0, 5: 1}, "The memory is not carried between steps, in acting or in learning"),
        starts=(0, 1),
        looks_like={3: 2, 5: 4},
        needs="memory",
    ),
}
