# The paper's config for ImageNet-127 at 64 px. It needs a GPU, and ImageNet in data_dir/imagenet127/.
algorithm: fixmatch
imb_algorithm: acr

dataset: imagenet127
labeled_share: 0.1
img_size: 64

net: resnet50_cifar
augment: paper
num_train_iter: 250000
num_eval_iter: 2500  # each evaluation covers 50,000 images

# For the SimPro baseline: its authors' values on this dataset.
simpro_tau: 1
simpro_p_cutoff: 0.2
