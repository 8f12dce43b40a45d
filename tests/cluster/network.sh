#!/usr/bin/env bash
# A private network for four servers, in namespaces NAME-0 to NAME-3 at 10.76.40.10 to .13. Clients run in NAME-hub.
# Usage, as root: network.sh NAME up [MILLISECONDS] | cut SERVER | mend SERVER | down
# MILLISECONDS delays each server's link, each way: 10 makes the round trip between two servers 40 ms. It works on
# kernels without netem, and uses the largest frames so that it takes little of the servers' time.
set -euo pipefail
name=$1 hub=$1-hub
link() { ip -n "$hub" link "$@"; }

delay() {
  local server=$1
  link add "near$server" up type bridge
  ip -n "$name-$server" link set eth0 mtu 65000
  link set "port$server" mtu 65000 master "near$server"
  for tap in a b; do ip -n "$hub" tuntap add "$tap$server" mode tap; done
  link set "a$server" up mtu 65000 txqueuelen 10000 master "near$server"
  link set "b$server" up mtu 65000 txqueuelen 10000 master switch
  ip netns exec "$hub" setsid -f "$(dirname "$0")/delay.py" "a$server" "b$server" "$2"
} </dev/null >/dev/null

case $2 in
up)
  ip netns add "$hub"
  link add switch up type bridge
  ip -n "$hub" address add 10.76.40.1/24 dev switch
  for server in 0 1 2 3; do
    ip netns add "$name-$server"
    link add "port$server" up master switch type veth peer name eth0 netns "$name-$server"
    ip -n "$name-$server" address add "10.76.40.1$server/24" dev eth0
    ip -n "$name-$server" link set eth0 up
    if [ $# -gt 2 ]; then delay "$server" "$3"; fi
  done
  ;;
cut) link set "port$3" nomaster ;;
mend) link set "port$3" master switch ;;
down)
  for host in hub 0 1 2 3; do
    ip netns pids "$name-$host" | xargs -r kill
    ip netns delete "$name-$host"
  done
  ;;
*) exit 2 ;;
esac
