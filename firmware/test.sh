#!/usr/bin/env bash
# Lints and builds both boards, then runs the emulated one against four real servers on 127.0.0.1.
# MALOD names the program to use in place of a release build; PORT is the first of eight free ports.
set -euo pipefail
[ -z "${MALOD:-}" ] || MALOD=$(realpath "$MALOD")
cd "$(dirname "$0")"
here=$PWD port=${PORT:-27640} images=$PWD/target/thumbv7em-none-eabihf/release
step() { echo "== [${SECONDS}s] $*"; }
fail() { echo "FAILED: $*" >&2; exit 1; }

step "Tools, builds and lints"
source test/tools.sh
[ -n "${MALOD:-}" ] || (cd .. && cargo build --release)
malod=${MALOD:-$here/../target/release/malod}
cargo fmt --check
for board in mps2 nucleo; do ../.ci/bare-metal -q --locked --release -p malod-$board; done
CARGO_COMMAND=clippy ../.ci/bare-metal -q --locked --release -- -D warnings

work=$(mktemp -d)
cd "$work"
finish() {
  local status=$?
  jobs -p | xargs -r kill 2>/dev/null || true
  wait
  [ $status = 0 ] || tail -n 15 ./*.log
  rm -rf "$work"
}
trap finish EXIT

# as IDENTITY ARGUMENTS...: runs malod as a member of the cluster.
as() { timeout 120 "$malod" "${@:2}" --cluster cluster.toml --identity "$1"; }
# eventually COMMAND...
eventually() {
  for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return; sleep 0.1; done
  fail "$*"
}
# serve NUMBER [IDENTITY CLUSTER_FILE]
serve() {
  "$malod" serve --cluster "${3:-cluster.toml}" --identity "${2:-server$1}" --grace 0 \
    --metrics 127.0.0.1:$((port + 4 + $1)) >"server$1.log" 2>&1 &
  servers[$1]=$!
  eventually grep 'is listening' "server$1.log"
}
stop() { kill "${servers[$1]}" && wait "${servers[$1]}"; }
# provision NAME [OPTIONS...]: prints the camera's entry. QEMU's guest sees the servers at 10.0.2.100.
provision() {
  as client camera provision "$1" --name "$1" --viewer client --interval 0.5 --addresses 10.0.2.100:900{0..3} "${@:2}" \
    2>>provision.log
}
# start_camera SETTINGS FRAMES...: the firmware runs until the frames end. It can reach the four ports and no more.
start_camera() {
  local nic=user,model=lan9118,restrict=on
  for i in 0 1 2 3; do nic+=",guestfwd=tcp:10.0.2.100:900$i-cmd:./relay $((port + i))"; done
  cat "${@:2}" >frames.ppm
  rm -f sent.*
  timeout 120 qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -nic "$nic" \
    -semihosting-config enable=on,target=native -kernel "$images/malod-mps2" \
    -device "loader,file=$1,addr=0x3f000,force-raw=on" >camera.log 2>&1 &
  qemu=$!
}
camera() { start_camera "$@" && wait $qemu; }
said() { grep -m1 -- "$1" "${2:-camera.log}" || fail "${2:-camera.log} does not say: $1"; }
agrees() { as client watch "$1" --count 1 --json | tee watch.log | python3 "$here/test/agree.py" "$2"; }
# sent_at_most BYTES [SERVER]: what the last camera put on the wire, for one server or for all.
sent_at_most() {
  local bytes files=(sent.*)
  [ $# = 1 ] || files=("sent.$((port + $2))")
  bytes=$(cat "${files[@]}" 2>/dev/null | wc -c || true)
  echo "$bytes bytes on the wire${2:+ to server $2}"
  [ "$bytes" -le "$1" ] || fail "that is over $1"
}

step "Four servers, a model and three cameras"
ln -s "$here/test/relay" relay
ln -s /dev/urandom entropy
# 320x240, as on the real board. The tint shows up colours in the wrong order.
pngtopnm "$here/../samples/camera.png" | pamcut -top 40 -height 384 | pamscale -width 320 | pgmtoppm rgb:ff/e0/b0 >picture.ppm
pnmtile 320 1200 picture.ppm >tall.ppm
for name in picture tall; do pnmtopng $name.ppm >$name.png; done
"$malod" cluster init . --port "$port" >/dev/null 2>&1
for i in 0 1 2 3; do serve $i; done
eventually as client status
as owner model push starter --name starter >push.log 2>&1
entries=$(provision door && provision tower --min-size 160)
provision stranger >/dev/null
echo "$entries" >>cluster.toml
kill -HUP "${servers[@]}"
as client detect picture.png --json picture.json >detect.log 2>&1

step "1. The firmware's frame gives the detections of malod detect, to the viewer and no other client"
camera door/settings.bin picture.ppm
said 'frame 0: sent'
sent_at_most $((3 * 320 * 240 * 3 * 102 / 100))
agrees door picture.json
if as owner watch door --count 1 2>watch.log; then fail "another member watched"; fi
said "not that camera's viewer" watch.log

step "2. No share leaves without settings, without entropy, from an unknown camera, or for a wrong key"
head -c 2048 /dev/zero >blank.bin
if camera blank.bin picture.ppm; then fail "it ran without settings"; fi
said 'no valid settings'
sent_at_most 0
rm entropy && head -c 4096 /dev/urandom >entropy
if camera door/settings.bin picture.ppm; then fail "it ran on stored entropy"; fi
said 'random generator failed'
sent_at_most 0
# This much lasts until the frame's seeds are due.
rm entropy && mkfifo entropy
(head -c 96 /dev/urandom >entropy &)
if camera door/settings.bin picture.ppm; then fail "it ran without entropy"; fi
said 'random generator failed'
sent_at_most 4000
ln -sf /dev/urandom entropy

camera stranger/settings.bin picture.ppm
said 'does not know this camera'
said '^0 frames sent'
if grep sending camera.log; then fail "an unknown camera sent shares"; fi

stop 2
"$malod" keygen impostor >/dev/null 2>&1
sed "s/$(cat server2/public.txt)/$(cat impostor/public.txt)/" cluster.toml >impostor.toml
serve 2 impostor impostor.toml
camera door/settings.bin picture.ppm
said 'server 2 did not prove that it has its pinned key'
if grep sending camera.log; then fail "shares were sent beside an impostor"; fi
# Two attempts, each of which ends after the first message of TLS.
sent_at_most 400 2
stop 2
serve 2
eventually as client status

step "3. Server 1 dies in the middle of a frame and comes back: the camera recovers, and repeats no seed"
echo "${servers[1]}" >"cut.$((port + 1))"
mapfile -t many < <(yes picture.ppm | head -n 200)
start_camera door/settings.bin "${many[@]}"
eventually test -e was-cut 2>/dev/null
eventually grep dropped camera.log 2>/dev/null
serve 1
agrees door picture.json
said '"gap"' watch.log
kill $qemu && wait $qemu || true
sed -n '1,/: sent/p' camera.log | grep -v ': dropped' | tee recovery.log
[[ $(sed -n 1p recovery.log) = *sending* && $(sed -n 2p recovery.log) = *"server 1 went away"* ]] || fail "no frame was cut"
sed -n 's/.*seeds marked //p' camera.log | tr ' ' '\n' | sort >marks
[[ $(wc -l <marks) -ge 6 && -z $(uniq -d marks) ]] || fail "a seed was repeated"

step "4. Sizes, which each board's memory.x makes the linker enforce; a frame of 1.1 MB goes through the same RAM"
for board in mps2 nucleo; do
  size -A "$images/malod-$board" | awk -v board=$board '
    /^\.(vector_table|text|rodata|data) / { flash += $2 }
    /^\.(data|bss|uninit) / { ram += $2 }
    END { print board ": " flash " bytes of flash, " ram " bytes of RAM besides the stack" }'
done
camera tower/settings.bin tall.ppm
said 'frame 0: sent'
as client detect tall.png --min-size 160 --json tall.json >detect.log 2>&1
agrees tower tall.json
step "All firmware checks passed"
