"""ACR (Wei and Gan, CVPR 2023). Read `method.py`, `loss.py` and `anchors.py`, in that order."""
