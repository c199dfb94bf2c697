"""Using a trained run: loading it, predicting, evaluating on its benchmark, and exporting."""
