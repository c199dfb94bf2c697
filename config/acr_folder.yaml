# A custom dataset, on a laptop: usb-acr train --c acr_folder --data_dir my_images
# It runs label propagation on the features of a frozen backbone, and not the paper's algorithm.
algorithm: fixmatch
imb_algorithm: acr
acr_estimator: auto

dataset: folder

net: timm/vit_small_patch14_dinov2.lvd142m
img_size: 112
freeze_backbone: true
augment: paper
num_train_iter: 300
num_eval_iter: 300
batch_size: 256
lr: 0.1
