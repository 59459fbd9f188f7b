_target_: modules.lidar.official.LidarRecogniser
model: bev_contrast
datasets_by_channels: {4: semantickitti, 1: nuscenes_lidar}
