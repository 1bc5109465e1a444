"""Taking a trained network away: as Python, pt2, ONNX or an MLflow model, none needing Phylon."""
