# The LiDAR key frames of nuScenes. semantickitti.yaml explains the keys.
defaults:
  - semantickitti
  - _self_

name: nuscenes
format:
  _target_: data.lidar.nuscenes.NuScenesLidar
  version: null  # The tables' folder. null: v1.0-trainval, or else what is there.
voxel_size: 0.1
coordinates_as_features: false
pair_gap: 2
voxels_per_cell: 6
grid_side: 170
max_voxels: 16384
