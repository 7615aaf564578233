"""Agents with one fault each, and the probe that names it."""

import numpy as np

import dopa_ext
from dopa_ext import losses
from dopa_ext.compute.backend import tf
from dopa_ext.networks.target import TargetRule

FAULTS = {}


def fails(probe):
    def keep(cls):
        FAULTS[cls] = probe
        return cls

    return keep


def best_next_value(agent, batch):
    return tf.reduce_max(agent.expectation(agent.target(batch.next_observation)), axis=1)


def taken_values(agent, batch):
    return losses.take(agent.action_values(batch.observation), batch.action)


# Value-based agents.


@fails("constant")
class NegatedReward(dopa_ext.DQNAgent):
    def loss(self, batch):
        return super().loss(batch._replace(reward=-batch.reward))


@fails("observation")
class BroadcastTargets(dopa_ext.DQNAgent):
    def loss(self, batch):
        targets = tf.stop_gradient(batch.reward + batch.discount * best_next_value(self, batch))
        return tf.reduce_mean(tf.square(targets[:, None] - taken_values(self, batch)), axis=1)


@fails("action")
class ActsOnTheWorst(dopa_ext.DQNAgent):
    def greedy(self, inputs):
        return {"action": tf.argmin(self.action_values(inputs), axis=1)}


@fails("observation_and_action")
class TrainsItsNeighboursAction(dopa_ext.DQNAgent):
    def loss(self, batch):
        return super().loss(batch._replace(action=tf.roll(batch.action, 1, axis=0)))


@fails("termination")
class NeverEnds(dopa_ext.DQNAgent):
    def loss(self, batch):
        targets = batch.reward + self.gamma * best_next_value(self, batch)
        return losses.td_loss(taken_values(self, batch), targets)


@fails("discount")
class DiscountsTwice(dopa_ext.DQNAgent):
    def loss(self, batch):
        return super().loss(batch._replace(discount=self.gamma * batch.discount))


@fails("discount")
class BootstrapsFromTheSameObservation(dopa_ext.DQNAgent):
    def loss(self, batch):
        return super().loss(batch._replace(next_observation=batch.observation))


@fails("discount")
class TargetNeverMoves(dopa_ext.DQNAgent):
    def create_target_rule(self):
        return TargetRule()


@fails("discount")
class MaximumOverTheBatch(dopa_ext.DQNAgent):
    def loss(self, batch):
        targets = batch.reward + batch.discount * tf.reduce_max(best_next_value(self, batch))
        return losses.td_loss(taken_values(self, batch), targets)


@fails("time_limit")
class TimeLimitTerminates(dopa_ext.DQNAgent):
    def store(self, step):
        ended = step.terminated | step.truncated
        super().store(step._replace(terminated=ended, truncated=np.zeros_like(ended)))


@fails("n_step")
class DiscountsNStepsOnce(dopa_ext.DQNAgent):
    def loss(self, batch):
        return super().loss(batch._replace(discount=self.gamma * tf.sign(batch.discount)))


@fails("best_action")
class AveragesNextActions(dopa_ext.DQNAgent):
    def loss(self, batch):
        later = tf.reduce_mean(self.expectation(self.target(batch.next_observation)), axis=1)
        return losses.td_loss(taken_values(self, batch), batch.reward + batch.discount * later)


@fails("best_action")
class ChoosesTheNextActionNow(dopa_ext.DQNAgent):
    def next_action(self, batch, target_values):
        return tf.argmax(self.action_values(batch.observation), axis=1)


@fails("random_next_state")
class GradientThroughTheTarget(dopa_ext.DQNAgent):
    def loss(self, batch):
        later = tf.reduce_max(self.action_values(batch.next_observation), axis=1)
        return tf.square(batch.reward + batch.discount * later - taken_values(self, batch))


@fails("mask")
class BootstrapsFromIllegalActions(dopa_ext.DQNAgent):
    def next_action(self, batch, target_values):
        return tf.argmax(target_values, axis=1)


@fails("memory")
class ActsWithoutMemory(dopa_ext.RecurrentDQNAgent):
    def greedy(self, inputs):
        return super().greedy({**inputs, "memory": 0 * inputs["memory"]})


# Distributional agents.


@fails("discount")
class UndiscountedSupport(dopa_ext.RainbowAgent):
    def loss(self, batch):
        return super().loss(batch._replace(discount=tf.sign(batch.discount)))


@fails("constant")
class SoftmaxOverActions(dopa_ext.RainbowAgent):
    def expectation(self, outputs):
        return tf.reduce_sum(tf.nn.softmax(outputs, axis=1) * self.support, axis=-1)


@fails("noisy_reward")
class ReversedTaus(dopa_ext.ImplicitQuantileAgent):
    def loss(self, batch):
        features = self.model.features(batch.observation)
        taus = self.model.taus(features, self.num_tau_samples)
        predictions = losses.take(self.model.quantile_values(features, taus), batch.action)
        return losses.quantile_loss(predictions, 1 - taus, self.targets(batch), self.kappa)


@fails("noisy_reward")
class BootstrapsFromTheMean(dopa_ext.QuantileAgent):
    def loss(self, batch):
        targets = batch.reward + batch.discount * best_next_value(self, batch)
        taus, quantiles = self.quantiles(batch.observation)
        predictions = losses.take(quantiles, batch.action)
        return losses.quantile_loss(predictions, taus, targets[:, None], self.kappa)


# Actors with critics.


@fails("action")
class ActorDescends(dopa_ext.TD3Agent):
    def actor_loss(self, batch):
        return -super().actor_loss(batch)


@fails("best_action")
class RepeatsTheActionTaken(dopa_ext.DDPGAgent):
    def targets(self, batch):
        (later,) = self.target_critics(batch.next_observation, batch.action)
        return batch.reward + batch.discount * later


@fails("soft_value")
class EntropyCostsInTheTarget(dopa_ext.SACAgent):
    def targets(self, batch):
        actions, log_probabilities = self.draw(batch.next_observation)
        later = tf.reduce_min(self.target_critics(batch.next_observation, actions), axis=0)
        return batch.reward + batch.discount * (later + self.alpha * log_probabilities)


@fails("action")
class StopsTheActionsGradient(dopa_ext.SACAgent):
    def actor_loss(self, batch):
        actions, log_probabilities = self.draw(batch.observation, training=True)
        values = self.critics(batch.observation, tf.stop_gradient(actions), training=False)
        return self.entropy_loss(log_probabilities) - tf.reduce_min(values, axis=0)


@fails("box")
class ReversesTheDimensions(dopa_ext.DDPGAgent):
    def loss(self, batch):
        return super().loss(batch._replace(action=batch.action[:, ::-1]))


# Policy gradients.


@fails("constant")
class StopsTheValuesGradient(dopa_ext.A2CAgent):
    def value_loss(self, batch, values):
        return super().value_loss(batch, tf.stop_gradient(values))


@fails("action")
class InvertedRatio(dopa_ext.PPOAgent):
    def policy_loss(self, batch, policy):
        acted = self.distribution(batch.extras["policy"]).log_probability(batch.action)
        ratios = tf.exp(acted - policy.log_probability(batch.action))
        return losses.clipped_surrogate(ratios, batch.advantage, self.clip_epsilon)


@fails("advantage")
class BroadcastAdvantages(dopa_ext.A2CAgent):
    def policy_loss(self, batch, policy):
        products = batch.advantage[:, None] * policy.log_probability(batch.action)
        return -tf.reduce_mean(products, axis=1)


@fails("time_limit")
class ReturnsRunPastATimeLimit(dopa_ext.PPOAgent):
    def batches(self, rollout):
        return super().batches({**rollout, "truncated": np.zeros_like(rollout["truncated"])})


@fails("entropy")
class EntropyCosts(dopa_ext.A2CAgent):
    def policy_loss(self, batch, policy):
        return super().policy_loss(batch, policy) + 2 * self.entropy_coefficient * policy.entropy()


# These five were written without sight of the probes, so two of them repeat a fault from above.


@fails("n_step")
class OneStepDiscount(dopa_ext.DQNAgent):
    """Sums n rewards, but discounts the bootstrap by gamma, not gamma to the n."""

    update_horizon = 3

    def loss(self, batch):
        discount = tf.where(batch.discount > 0, self.gamma, 0.0)
        return super().loss(batch._replace(discount=discount))


@fails("noisy_choice")
class ModeForMean(dopa_ext.RainbowAgent):
    """Takes an action's likeliest atom for its value."""

    def expectation(self, outputs):
        return tf.gather(self.support, tf.argmax(outputs, axis=-1))


@fails("noisy_reward")
class OtherTaus(dopa_ext.ImplicitQuantileAgent):
    """Weighs the loss by other taus than those at which it predicted."""

    def loss(self, batch):
        features = self.model.features(batch.observation)
        taus = self.model.taus(features, self.num_tau_samples)
        predictions = losses.take(self.model.quantile_values(features, taus), batch.action)
        others = dopa_ext.random.uniform(taus.shape)
        return losses.quantile_loss(predictions, others, self.targets(batch), self.kappa)


@fails("best_action")
class StoredNextAction(dopa_ext.TD3Agent):
    """Reads the target critics at the stored action, and not at the target actor's."""

    def targets(self, batch):
        values = self.target_critics(batch.next_observation, batch.action)
        return batch.reward + batch.discount * tf.reduce_min(values, axis=0)


@fails("constant")
class AdvantageAsValueTarget(dopa_ext.PPOAgent):
    """Regresses the state's value on the advantage, and not on the return."""

    def value_loss(self, batch, values):
        return tf.square(values - (batch.target - batch.extras["value"]))
