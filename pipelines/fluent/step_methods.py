"""A method for each step. The `.pyi` beside this file spells them out."""

from recordmill.pipelines.fluent.methods import METHODS, StepFunction

StepMethods = type("StepMethods", (), {name: StepFunction(name) for name in METHODS})
