"""Exporting a trained network as Python, pt2, ONNX or an MLflow model. None needs Phylon."""
