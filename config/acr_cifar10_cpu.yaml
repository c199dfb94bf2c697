# The paper's method and data with a small net from scratch: about 15 minutes on one core.
algorithm: fixmatch
imb_algorithm: acr

dataset: cifar10
num_labels: 500
lb_imb_ratio: 100
ulb_num_labels: 4000
ulb_imb_ratio: 100

net: whitened_convnet
augment: paper

# Many steps on small, mostly unlabeled batches. p_cutoff is lower, as a small net's confidence seldom reaches 0.95.
num_train_iter: 10000
batch_size: 16
uratio: 2
p_cutoff: 0.8
lr: 0.015
weight_decay: 0.002
