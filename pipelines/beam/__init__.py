"""All that knows Beam: lowering, runners and `PTransform`s."""
