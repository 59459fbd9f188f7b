# Names that stand for a choice with some changes. Of a group's patterns, all that match apply.
# `means` is the real choice. `words` are overrides, which typed ones beat; `variant=` names a file in variant/.
dataset:
  - pattern: (?P<base>[a-z]\w*?)x(?P<ratio>\d*\.?\d+)_ss
    means: "{base}"
    words: ["dataset.ratio={ratio}", dataset.train_ratio=null, variant=few_labels]
  - pattern: (?P<base>[a-z]\w*?)x(?P<ratio>\d*\.?\d+)_seq
    means: "{base}"
    words: ["dataset.train_ratio={ratio}", dataset.ratio=null, variant=few_labels]
  - pattern: gen[14]x0\.01_(ss|seq)
    words: [variant=200k_steps]
  - pattern: gen[14]x0\.02_(ss|seq)
    words: [variant=300k_steps]
  - pattern: gen4x[\d.]+_(ss|seq)
    words: [variant=gen4_few_labels]
  - pattern: gen4x[\d.]+_ss(-\d+round)?
    words: [variant=gen4_wsod]
  - pattern: (?P<whole>(?P<base>[a-z]\w*?)x[\d.]+_(ss|seq)-\d+round)
    means: "{base}"
    words: ["dataset.name=pseudo_{base}/{whole}", variant=few_labels, variant=pseudo_labelled]
  - pattern: (?P<base>[a-z]\w*)-tflip
    means: "{base}"
    words: [variant=time_flips]
  - pattern: audio
    words: [model=audio_transformer]
  - pattern: forensics
    words: [model=forensics_vit]
  - pattern: semantickitti|nuscenes_lidar
    words: [model=bev_contrast]
  - pattern: nuscenes
    words: [model=bev_driving]
model:
  - pattern: (rnndet|rnndet-soft|rvt-soft|pseudo_labeler)(-gen4-wsod)?
    means: rvt
  - pattern: .*-gen4-wsod
    words: [variant=gen4_wsod]
  - pattern: .*-soft(-gen4-wsod)?
    words: [variant=soft]
  - pattern: pseudo_labeler-gen4-wsod
    words: ["model.pseudo_label.obj_thresh=[0.6,0.5]", "model.pseudo_label.cls_thresh=[0.6,0.5]"]
