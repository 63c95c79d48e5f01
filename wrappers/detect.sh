# shellcheck shell=sh
# Prints the type of each scheduler whose commands are on PATH. Slurm comes first, as it may bring a qsub of its own.

o_has() { command -v "$1" >/dev/null; }

if o_has sbatch; then echo slurm; fi
if o_has bsub && o_has bjobs; then echo lsf; fi
if o_has qsub; then
  # Three families share the name. Each has a command that the others lack.
  if o_has pbs_rstat; then
    echo pbs
  elif o_has qchkpt; then
    echo torque
  elif o_has qconf; then
    echo sge
  fi
fi
if o_has condor_submit; then echo condor; fi
