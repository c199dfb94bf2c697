# The paper's config for CIFAR10-LT. It needs a GPU.
# The unlabeled class distribution matches the labeled one. For another, add a profile: --ulb_profile reversed.
algorithm: fixmatch
imb_algorithm: acr

dataset: cifar10
num_labels: 500
lb_imb_ratio: 100
ulb_num_labels: 4000
ulb_imb_ratio: 100

net: wrn_28_2
augment: paper
num_train_iter: 250000
