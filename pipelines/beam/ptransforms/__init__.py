"""Steps, sources and sinks as `PTransform`s."""
