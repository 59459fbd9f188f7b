_target_: modules.audio.official.AudioRecogniser
dataset: audio
transformer: audio_transformer
mamba: audio_mamba
