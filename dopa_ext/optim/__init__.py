"""Optimizers, the Learner and neuron recycling."""
