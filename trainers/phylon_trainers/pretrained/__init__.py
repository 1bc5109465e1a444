"""The family `pretrained`: frozen backbones from timm, and a head that is fitted on them."""
