#!/usr/bin/env python3
"""Carries frames between two TAP devices, late. Usage, as root: delay.py TAP TAP MILLISECONDS"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

TUNSETIFF = 0x400454CA
TAP_WITHOUT_PREFIX = 0x1002


def attach(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_PREFIX))
    return device


def main() -> None:
    first, second, delay = attach(sys.argv[1]), attach(sys.argv[2]), float(sys.argv[3]) / 1000
    queue: deque[tuple[float, int, bytes]] = deque()
    while True:
        pause = max(0, queue[0][0] - time.monotonic()) if queue else None
        for device in select.select([first, second], [], [], pause)[0]:
            queue.append((time.monotonic() + delay, first + second - device, os.read(device, 1 << 16)))
        while queue and queue[0][0] <= time.monotonic():
            os.write(*queue.popleft()[1:])


if __name__ == "__main__":
    main()
