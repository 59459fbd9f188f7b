device: auto  # auto: a GPU if there is one. Or cpu, or gpu.
gpus: null  # An index or a list of indices, not a count. null: the first.
processes: 1  # Ranks on a CPU.
dist_backend: null  # null: nccl on GPUs, gloo on CPUs.
threads: null  # For each rank. null: OMP_NUM_THREADS, or the cores shared among the ranks.
share_by_files: false  # Hand batches over through files, where the limit on open files is low.
num_workers:  # For each rank. null: by the spare cores, at most 6 and 2.
  train: null
  eval: null
