"""Importing the dumps of TensorFlow's debugger."""
