# Kimi K2.6 on eight GPUs: one drafts and seven verify. It adds to compose.yaml, and needs the token of docs/deploy.md.
#
#     docker compose -f compose.yaml -f deploy/compose.gpu.yaml up --build

x-engine: &engine
  build: {target: cuda}
  secrets: [token]
  deploy:
    resources:
      reservations:
        # CUDA_VISIBLE_DEVICES picks among them, since a list of device_ids cannot come from a variable.
        devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

x-options: &options
  TREESPEC_MODEL: ${MODEL:-moonshotai/Kimi-K2.6}
  TREESPEC_DRAFTER: ${DRAFTER:-z-lab/Kimi-K2.6-DFlash}
  # `auto` would go on without a GPU, on the CPU.
  TREESPEC_DEVICE: cuda
  TREESPEC_THREADS: ${THREADS:-auto}
  TREESPEC_CACHE_TOKENS: ${CACHE_TOKENS:-auto}
  TREESPEC_TOKEN_FILE: /run/secrets/token
  # Number the GPUs as nvidia-smi does.
  CUDA_DEVICE_ORDER: PCI_BUS_ID

services:
  verifier:
    <<: *engine
    environment:
      <<: *options
      TREESPEC_RANKS: ${RANKS:-7}
      CUDA_VISIBLE_DEVICES: ${VERIFIER_GPUS:-1,2,3,4,5,6,7}
    # NCCL passes data between ranks through /dev/shm, and pins that memory.
    shm_size: 8gb
    ulimits: {memlock: -1}

  drafter:
    <<: *engine
    environment:
      <<: *options
      TREESPEC_SERVED_MODEL_NAME: ${MODEL:-moonshotai/Kimi-K2.6}
      TREESPEC_VERIFIER_TOKEN_FILE: /run/secrets/token
      CUDA_VISIBLE_DEVICES: ${DRAFTER_GPU:-0}

secrets:
  token:
    file: ${TOKEN_FILE:-./secrets/token}
