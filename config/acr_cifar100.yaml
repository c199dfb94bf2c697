# The paper's config for CIFAR100-LT. It needs a GPU. For the paper's own results, add --net wrn_28_8.
algorithm: fixmatch
imb_algorithm: acr

dataset: cifar100
num_labels: 50
lb_imb_ratio: 10
ulb_num_labels: 400
ulb_imb_ratio: 10

net: wrn_28_2
augment: paper
num_train_iter: 250000

# For the SimPro baseline: its authors' values on this dataset.
simpro_tau: 1
simpro_p_cutoff: 0.2
