# shellcheck shell=sh
# shellcheck disable=SC2154 # The job file sets the o_ variables above this text.
# shellcheck disable=SC2016 # The quoted programs are for awk.
# Checks on the node the constraints that the scheduler has no directive for.

o_architecture_family() {
  case $(echo "$1" | command -p tr '[:upper:]' '[:lower:]') in
    x86_64 | x86-64 | amd64 | x64) echo x86_64 ;;
    x86_32 | i?86 | intel) echo x86_32 ;;
    aarch64 | arm64) echo aarch64 ;;
    arm*) echo arm ;;
    ppc* | powerpc*) echo powerpc ;;
    *) echo "$1" | command -p tr '[:upper:]' '[:lower:]' ;;
  esac
}

o_cpu_mhz() {
  o_limit=/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq
  if [ -r "$o_limit" ]; then
    command -p awk '{ printf "%.0f\n", $1 / 1000 }' "$o_limit"
  else
    command -p awk -F: '/^cpu MHz/ && $2 > top { top = $2 } END { printf "%.0f\n", top }' /proc/cpuinfo
  fi
}

o_unfit() {
  printf 'orch: node %s does not meet %s: the job needs %s, the node has %s\n' "$o_node" "$@" >&2
  return 1
}

o_check_node() {
  if [ -n "$o_need_architecture" ]; then
    o_have=$(o_architecture_family "$(command -p uname -m)")
    case $(o_architecture_family "$o_need_architecture"):$o_have in
      "$o_have:$o_have" | x86:x86_* | arm:aarch64) ;;
      *) o_unfit CPUArchitecture "$o_need_architecture" "$o_have" || return ;;
    esac
  fi
  if [ -n "$o_need_mhz" ]; then
    o_have=$(o_cpu_mhz)
    [ "${o_have:-0}" -ge "$o_need_mhz" ] || o_unfit CPUSpeed "$o_need_mhz MHz" "${o_have:-0} MHz" || return
  fi
  if [ -n "$o_need_disk_mib" ]; then
    o_have=$(command -p df -Pk "$o_cwd" | command -p awk 'NR == 2 { printf "%.0f\n", $4 / 1024 - 0.5 }')
    [ "${o_have:-0}" -ge "$o_need_disk_mib" ] || o_unfit DiskSpace "$o_need_disk_mib MiB" "${o_have:-0} MiB" || return
  fi
}
