# Heads on a frozen DINOv2, on CIFAR10-LT. The backbone is pretrained, so results are not comparable with the paper's.
algorithm: fixmatch
imb_algorithm: acr
acr_estimator: em

dataset: cifar10
num_labels: 500
lb_imb_ratio: 100
ulb_num_labels: 4000
ulb_imb_ratio: 100

net: timm/vit_small_patch14_dinov2.lvd142m
img_size: 112
freeze_backbone: true
stored_views: 1
augment: paper
num_train_iter: 4000
