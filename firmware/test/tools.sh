# shellcheck shell=bash
# Puts QEMU and Netpbm on the PATH. What is missing is unpacked from Debian's packages, which changes nothing on the
# system and needs no root.

if ! command -v qemu-system-arm >/dev/null || ! command -v pngtopnm >/dev/null; then
  tools=${XDG_CACHE_HOME:-$HOME/.cache}/malod-ci/qemu
  if [ ! -d "$tools/root" ]; then
    command -v apt-get >/dev/null || { echo "install qemu-system-arm and netpbm" >&2; exit 1; }
    rm -rf "$tools" && mkdir -p "$tools/lists/partial"
    (
      cd "$tools" || exit
      apt() { apt-get -qq -o Dir::State::Lists="$tools/lists" -o Dir::Cache="$tools" -o APT::Sandbox::User="$(id -un)" "$@"; }
      apt update
      mapfile -t packages < <(apt install --simulate --no-install-recommends qemu-system-arm netpbm | awk '/^Inst/ { print $2 }')
      apt download "${packages[@]}"
      for package in *.deb; do dpkg -x "$package" unpacked; done
      rm -r ./*.deb lists && mv unpacked root
    )
  fi
  export PATH=$tools/root/usr/bin:$PATH
  LD_LIBRARY_PATH=$(printf '%s:' "$tools"/root/{,usr/}lib/"$(uname -m)"-linux-gnu)$tools/root/usr/lib
  export LD_LIBRARY_PATH
fi
