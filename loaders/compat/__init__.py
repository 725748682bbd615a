"""Stand-ins for TensorFlow's and EasyTransfer's classes."""
