"""A function for each reader. The `.pyi` beside this file spells them out."""

from recordmill.pipelines.fluent.methods import READERS, StepFunction

globals().update({name: StepFunction(name) for name in READERS})
