# Recognises checkpoints that were not written by Tapetum.
_target_: modules.events.official.RvtRecogniser
model: rvt
datasets_by_class_count: {2: gen1, 3: gen4}
