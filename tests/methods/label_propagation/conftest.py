import pytest


@pytest.fixture(scope="session")
def propagation_settings(weights):
    """Label propagation on a frozen timm/test_vit, with 118 labeled and 364 unlabeled digits."""
    split = {"dataset": "digits", "num_labels": 30, "lb_imb_ratio": 10, "ulb_num_labels": 90, "ulb_imb_ratio": -10}
    net = {"net": "timm/test_vit", "pretrain_path": weights, "img_size": 32, "freeze_backbone": True}
    schedule = {"num_train_iter": 6, "num_eval_iter": 3, "num_log_iter": 1, "batch_size": 8}
    return {**split, **net, **schedule, "acr_estimator": "graph", "device": "cpu", "precision": "fp32"}
