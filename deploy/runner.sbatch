#!/bin/bash
# Four GPU runners that join a scheduler which is already running. See docs/runners.md.
# `autograder grade --slurm` needs no such script.
#   sbatch deploy/runner.sbatch tls://SCHEDULER:8786 FOLDER_OF_AUTOGRADER_KEYS
#SBATCH --job-name=inside-fit
#SBATCH --array=1-4
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=24G
#SBATCH --time=02:00:00
set -euo pipefail

# Slurm sets CUDA_VISIBLE_DEVICES to the card that this job may use.
exec autograder worker "$1" --device gpu \
  --tls-ca "$2/ca.pem" --tls-cert "$2/runner.pem" --tls-key "$2/runner.key"
