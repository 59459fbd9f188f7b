_target_: modules.forensics.official.ForensicsRecogniser
dataset: forensics
model: forensics_vit
