"""Reading for training, without Beam or TensorFlow."""
