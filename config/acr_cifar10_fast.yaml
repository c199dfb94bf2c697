# WRN-28-2 from scratch on CIFAR10-LT in a fifth of the paper's steps. It needs a GPU, and its accuracy is unmeasured.
algorithm: fixmatch
imb_algorithm: acr

dataset: cifar10
num_labels: 500
lb_imb_ratio: 100
ulb_num_labels: 4000
ulb_imb_ratio: 100

net: wrn_28_2
augment: paper
num_train_iter: 50000
