# The paper's config for STL10-LT, whose 100,000 unlabeled images have no known classes. It needs a GPU.
algorithm: fixmatch
imb_algorithm: acr

dataset: stl10
num_labels: 150
lb_imb_ratio: 10
stl10_pool: paper
include_lb_to_ulb: false
img_size: 32

net: wrn_28_2
augment: paper
num_train_iter: 250000
