# @package model.reconstruction
_target_: modules.driving.heads.reconstruction.ReconstructionHead
_partial_: true
weight: 20
