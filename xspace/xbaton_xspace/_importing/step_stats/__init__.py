"""Importing TensorFlow's StepStats."""
