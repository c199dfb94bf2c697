# A custom dataset, on a GPU: usb-acr train --c acr_folder_finetune --data_dir my_images
# It starts from acr_folder's head and pseudo-labels, and fine-tunes the backbone on strong views.
algorithm: fixmatch
imb_algorithm: acr
acr_estimator: auto

dataset: folder

net: timm/vit_small_patch14_dinov2.lvd142m
img_size: 224
augment: paper
num_train_iter: 1000
batch_size: 8
uratio: 2
optim: AdamW
lr: 5e-5
layer_decay: 0.7
weight_decay: 0
num_warmup_iter: 10
clip_grad: 1
