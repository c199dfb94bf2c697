# A demo with no download: scikit-learn's digits, in under a minute on two cores.
# Class 0 has the most labeled images and class 9 the fewest. The unlabeled class distribution is reversed.
algorithm: fixmatch
imb_algorithm: acr

dataset: digits
num_labels: 30
lb_imb_ratio: 10
ulb_num_labels: 90
ulb_imb_ratio: -10
img_size: 16
horizontal_flip: false

net: small_convnet
augment: paper
num_train_iter: 1500
batch_size: 32
