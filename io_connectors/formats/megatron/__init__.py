"""Megatron-LM's indexed datasets: tokens in a `.bin`, and where documents lie in an `.idx`."""
