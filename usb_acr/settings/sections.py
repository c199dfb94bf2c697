"""The settings that all methods share. Where USB has a key, its name and meaning are USB's.

The defaults are the paper's, except for the data and `augment`, where they are USB's.
"""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from usb_acr.settings.fields import (
    BelowOne,
    Count,
    Fraction,
    NonNegativeInt,
    PathString,
    Positive,
    Probability,
    Ratio,
    Section,
    Weight,
    derived,
    get_settling_steps,
    scale_steps,
    setting,
)

Profile = Literal["consistent", "uniform", "reversed", "middle", "head_tail"]
AbsolutePath = Annotated[PathString, AfterValidator(os.path.abspath), Field(validate_default=True)]
LOGIT_ADJUSTMENT_SUFFIX = "+la"
DEFAULT_VAL_FRACTION = 0.2
IN_MEMORY_DATASET = "custom"  # the dataset that a caller provides in Python
CUSTOM_DATASETS = "folder", IN_MEMORY_DATASET


class MethodSettings(Section):
    """Method"""

    algorithm: Literal["fixmatch", "flexmatch", "freematch", "supervised"] = setting(
        "fixmatch", "The base algorithm. A config that sets it without imb_algorithm trains it alone."
    )
    imb_algorithm: str | None = setting(
        "acr", "acr, simpro, simclr, an imbalanced algorithm of USB or of a plugin, or None."
    )
    p_cutoff: Probability = setting(0.95, "The confidence threshold of pseudo-labels.")
    ulb_loss_ratio: Weight = setting(1.0, "The weight of the consistency terms.")
    logit_adjustment: bool = setting(
        False, "Add la_tau · log π to the logits of a baseline's labeled loss.", depends_on="imb_algorithm"
    )

    @property
    def name(self) -> str:
        """The name in the registry."""
        return self.imb_algorithm or self.algorithm

    @property
    def label(self) -> str:
        """The name in `compare` and results.json."""
        return self.name + LOGIT_ADJUSTMENT_SUFFIX * self.logit_adjustment


class DataSettings(Section):
    """Data"""

    dataset: str = setting("cifar10", "One of USB's image datasets, digits, or folder.")
    data_dir: AbsolutePath = setting("data", "The directory that holds the dataset.", mutable=True)
    num_classes: Annotated[Count, Field(ge=2)] | None = derived(None, "By default the dataset's class count.")
    labeled_share: Fraction | None = setting(
        None, "For imagenet127, the labeled fraction of each class. None: num_labels in total."
    )
    stl10_pool: Literal["usb", "paper"] = setting("usb", "usb adds STL-10's training set to the unlabeled set.")
    include_lb_to_ulb: bool = setting(True, "Whether the unlabeled set includes the labeled images.")
    eval_split: Literal["test", "validation"] = setting(
        "test", "The evaluation set. validation: training images that the split leaves unused."
    )
    val_share: BelowOne = derived(
        lambda run: 0 if run.probe and run.freeze_backbone else DEFAULT_VAL_FRACTION,
        "Without val/, the held-out fraction of the labels: 0.2, or 0 in a run that cross-validates.",
    )
    skip_unreadable: bool = setting(False, "Continue without images that cannot be read.", mutable=True)
    max_memory_gb: Weight = setting(4.0, "Decoded images beyond this size are kept on disk.", mutable=True)

    @property
    def is_custom(self) -> bool:
        return self.dataset in CUSTOM_DATASETS


class SplitSettings(Section):
    """Long-tailed split"""

    num_labels: Count = setting(400, "Labeled images in the largest class, or in total if lb_imb_ratio is 1.")
    lb_imb_ratio: Ratio = setting(1.0, "The size of the largest labeled class over that of the smallest.")
    ulb_num_labels: Count | None = setting(
        None,
        "Unlabeled images in the largest class, or in total if ulb_imb_ratio is 1 and there is no "
        "ulb_profile. None: all remaining images.",
    )
    ulb_imb_ratio: Ratio = setting(1.0, "The same ratio for the unlabeled classes. Negative reverses them.")
    ulb_profile: Profile | None = setting(
        None, "The unlabeled class distribution. None: the sign of ulb_imb_ratio decides."
    )


class ViewSettings(Section):
    """Preprocessing and augmentation"""

    img_size: Annotated[Count, Field(ge=4, le=1024)] = derived(None, "The input's side: the net's, or 32.")
    resize: Literal["whole", "crop"] = derived(
        lambda run: "whole" if run.dataset in CUSTOM_DATASETS else "crop",
        "How an image becomes square: custom images are resized whole, and a benchmark's center-cropped.",
    )
    crop_ratio: Fraction = setting(0.875, "Random crops: 0.875 shifts 32 px by up to 4 px, and 1 by none.")
    horizontal_flip: bool = setting(True, "Whether views are flipped at random.")
    feed: Literal["auto", "device", "usb"] = setting("auto", "The data loader: batched on the device, or USB's.")
    augment: Literal["usb", "paper"] = setting("usb", "The device loader's strong augmentation policy.")


class NetSettings(Section):
    """Net"""

    name: str = setting(
        "wrn_28_2",
        "One of USB's image nets, small_convnet, whitened_convnet, resnet50_cifar, timm/NAME, or a plugin's.",
        key="net",
    )
    use_pretrain: bool = derived(None, "Start from pretrained weights: by default with timm or pretrain_path.")
    pretrain_path: str | None = setting(None, "The file or URL of the pretrained weights.", mutable=True)
    freeze_backbone: bool = setting(False, "Train only a small net on the backbone's precomputed features.")
    uses_label_propagation: bool = setting(
        False, "Whether the run uses label propagation. acr_estimator sets it.", key="probe", depends_on="imb_algorithm"
    )
    stored_views: Annotated[Count, Field(le=64)] = setting(
        2, "Strong views of each image that are precomputed for a frozen backbone. graph needs none."
    )
    bn_momentum: Probability = derived(
        lambda run: 1 / scale_steps(run, 50, 1000),
        "The minimum momentum of a batch norm: 50 / num_train_iter, at least 0.001.",
        min_steps=lambda momentum: 5 / momentum,
    )


class OptimSettings(Section):
    """Optimization"""

    steps: Count = setting(250_000, "The number of steps.", key="num_train_iter")
    batch_size: Count = setting(64, "Labeled images in a step, over all devices.")
    uratio: Count = setting(1, "Unlabeled images in a step for each labeled one.")
    optimizer: Literal["SGD", "AdamW"] = setting("SGD", "The optimizer.", key="optim")
    lr: Positive = setting(0.03, "The peak learning rate.")
    warmup_steps: NonNegativeInt = setting(
        0, "Steps over which the learning rate rises from 0.", key="num_warmup_iter", min_steps=float
    )
    momentum: BelowOne = setting(0.9, "SGD's Nesterov momentum.")
    weight_decay: Weight = setting(5e-4, "Weight decay, except on biases and norms.")
    layer_decay: Fraction = setting(1.0, "Each layer's learning rate over that of the next layer.")
    clip_grad: Weight = setting(0.0, "The maximum gradient norm; 0 for no limit.")
    ema_m: BelowOne = derived(
        lambda run: 1 - 1 / scale_steps(run, 20, 1000),
        "The momentum of the evaluated EMA model: 1 − 20 / num_train_iter, at most 0.999.",
        min_steps=get_settling_steps,
    )


class RunSettings(Section):
    """Run"""

    seed: Annotated[NonNegativeInt, Field(lt=2**32)] = setting(0, "Seeds the split, the weights and the views.")
    save_dir: PathString = setting("saved_models", "The parent of the run directory.", mutable=True)
    save_name: PathString = setting("acr", "The run directory's name: by default the config's.", mutable=True)
    load_path: PathString | None = setting(None, "A checkpoint to resume in a new directory.", mutable=True)
    eval_period: Count = derived(
        lambda run: scale_steps(run, 10, 500, minimum=100),
        "Steps between evaluations and checkpoints: num_train_iter / 10, from 100 to 500.",
        key="num_eval_iter",
        min_steps=float,
    )
    log_period: Count = derived(
        lambda run: scale_steps(run, 20, 100),
        "Steps between log lines: num_train_iter / 20, at most 100.",
        key="num_log_iter",
        min_steps=float,
        mutable=True,
    )
    eval_batch_size: Count = setting(256, "Images in an evaluation batch.", mutable=True)
    max_minutes: Positive | None = setting(None, "Save and stop after training for this long.", mutable=True)
    use_tensorboard: bool = setting(False, "Also log to TensorBoard.", mutable=True)
    use_wandb: bool = setting(False, "Also log to Weights & Biases.", mutable=True)
    use_aim: bool = setting(False, "Also log to Aim.", mutable=True)

    @property
    def directory(self) -> Path:
        return Path(self.save_dir, self.save_name)


class HardwareSettings(Section):
    """Hardware"""

    device: Literal["auto", "cpu", "cuda", "mps"] = setting(
        "auto", "Where to train. auto: cuda if available, else cpu. mps is untested.", mutable=True
    )
    gpu: NonNegativeInt | None = setting(None, "The index of the one GPU to use.", mutable=True)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting(
        "auto", "auto: bf16 if the hardware has it, fp16 on a T4 or V100. fp32 disables TF32.", mutable=True
    )
    cuda_graph: bool | None = derived(
        None, "Capture the step as one CUDA graph: by default on one GPU, with a built-in net.", mutable=True
    )
    compile: bool | None = derived(
        None, "Compile the augmentation, net and loss: by default in a long run on one GPU.", mutable=True
    )
    sync_batch_norm: bool = setting(False, "Synchronize batch norms among GPUs, which is slow.", mutable=True)
    num_workers: NonNegativeInt = setting(
        1, "With feed usb, the workers that load labeled images. Twice as many load the others.", mutable=True
    )
    multiprocessing_distributed: bool = setting(False, "Start one process for each GPU.", mutable=True)
    world_size: Count = setting(1, "The number of nodes, when not under torchrun.", mutable=True)
    rank: NonNegativeInt = setting(0, "This node's index, when not under torchrun.", mutable=True)
    dist_url: str = setting("tcp://127.0.0.1:11111", "The nodes' rendezvous address.", mutable=True)
